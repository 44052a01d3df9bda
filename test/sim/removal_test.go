package sim

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// removedVar names the guards that the patched simulator runs without, so that one build serves for all.
const removedVar = "ETCDPIVOT_SIM_REMOVED"

// searchLimit only ends the search for a guard that is not caught. Most are within a few hundred seeds.
var searchLimit = flag.Int("search", 1_000_000, "how many seeds to try for each guard")

// A guard is one or more conditions in the product, and the invariant that breaks without them.
type guard struct {
	name, invariant string
	conditions      []condition
}

// A condition is the part of text between « and », which is forced to a value.
type condition struct {
	file, text, forced string
}

func never(file, text string) condition  { return condition{file, text, "false"} }
func always(file, text string) condition { return condition{file, text, "true"} }

func without(name, invariant string, conditions ...condition) guard {
	return guard{name, invariant, conditions}
}

func TestRemovingAGuardIsCaught(t *testing.T) {
	if testing.Short() {
		t.Skip("it runs the simulator once for each guard")
	}
	program := build(t, "-overlay", overlay(t))
	for _, g := range guards {
		t.Run(g.name, func(t *testing.T) {
			search := func(first string, count int) ([]byte, error) {
				cmd := exec.CommandContext(t.Context(), program, "-first="+first, fmt.Sprint("-schedules=", count), "-invariant="+g.invariant)
				cmd.Env = append(os.Environ(), removedVar+"="+g.name)
				return cmd.CombinedOutput()
			}
			out, err := search(cmp.Or(lastCaughtBy(g), "1"), 1)
			if err == nil {
				out, err = search("1", *searchLimit)
			}
			finding, transcript, _ := strings.Cut(string(out), "\n")
			if err == nil || !strings.Contains(finding, fmt.Sprintf("breaks %q", g.invariant)) || !strings.Contains(transcript, "founds cluster") {
				t.Fatalf("no schedule breaks %q without it (%v):\n%s", g.invariant, err, out)
			}
			if t.Log(finding); strings.Fields(finding)[1] != lastCaughtBy(g) {
				t.Logf("to spare this search, put in testdata/seeds.txt: %s %s", strings.Fields(finding)[1], g.name)
			}

			// The same seed must pass with the guard in place, or it has shown nothing about the guard.
			if out, err := exec.CommandContext(t.Context(), program, "-seed="+strings.Fields(finding)[1]).CombinedOutput(); err != nil {
				t.Errorf("it fails with the guard too (%v):\n%s", err, out)
			}
		})
	}
}

// lastCaughtBy is the seed to try first. A change to the model outdates it, which only costs a search.
func lastCaughtBy(g guard) string {
	seeds, _ := os.ReadFile("testdata/seeds.txt")
	for line := range strings.Lines(string(seeds)) {
		if seed, name, _ := strings.Cut(strings.TrimSpace(line), " "); name == g.name {
			return seed
		}
	}
	return ""
}

// overlay writes the sources with every guard made removable, and returns the file that tells go build of them.
func overlay(t *testing.T) string {
	type insertion struct {
		at   int
		text string
	}
	internal, err := filepath.Abs(filepath.Join(root, "pkg", "internal"))
	if err != nil {
		t.Fatal(err)
	}
	sources, insertions := map[string]string{}, map[string][]insertion{}
	for _, g := range guards {
		for _, c := range g.conditions {
			path := filepath.Join(internal, c.file)
			source, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			before, rest, _ := strings.Cut(c.text, "«")
			cond, after, _ := strings.Cut(rest, "»")
			sources[path] = string(source)
			if n := strings.Count(sources[path], before+cond+after); n != 1 {
				t.Fatalf("%s: %s holds %q %d times, not once; bring guards_test.go up to date", g.name, c.file, c.text, n)
			}
			at := strings.Index(sources[path], before+cond+after) + len(before)
			insertions[path] = append(insertions[path],
				insertion{at, fmt.Sprintf("removable(%q, %s, ", g.name, c.forced)}, insertion{at + len(cond), ")"})
		}
	}

	dir := t.TempDir()
	replaced := map[string]string{}
	write := func(name, content string) string {
		path := filepath.Join(dir, name)
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	for path, list := range insertions {
		source, pkg := sources[path], filepath.Base(filepath.Dir(path))
		slices.SortStableFunc(list, func(a, b insertion) int { return cmp.Compare(b.at, a.at) })
		for _, in := range list {
			source = source[:in.at] + in.text + source[in.at:]
		}
		replaced[path] = write(pkg+"-"+filepath.Base(path), source)
		replaced[filepath.Join(filepath.Dir(path), "removable.go")] = write(pkg+".go", fmt.Sprintf(removable, pkg, removedVar))
	}
	config, err := json.Marshal(struct{ Replace map[string]string }{replaced})
	if err != nil {
		t.Fatal(err)
	}
	return write("overlay.json", string(config))
}

const removable = `package %s

import "os"

var removed = os.Getenv(%q)

func removable[T bool | int | uint64](guard string, forced, value T) T {
	if guard == removed {
		return forced
	}
	return value
}
`
