package sim

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"os/exec"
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
	// firstSeed is where the search for a schedule that needs it begins.
	firstSeed string
}

// A condition is the operands that carry one marker, and the value that they are forced to.
type condition struct{ marker, forced string }

func never(marker string) condition  { return condition{marker, "false"} }
func always(marker string) condition { return condition{marker, "true"} }
func zero(marker string) condition   { return condition{marker, "0"} }

func without(name, invariant string, conditions ...condition) guard {
	return guard{name, invariant, conditions, "1"}
}

// mixed marks a guard that only matters beside stock etcd.
func mixed(g guard) guard {
	g.firstSeed = firstMixedSeed
	return g
}

// byToken marks a guard that only matters where machines join by token or take the cordon.
func byToken(g guard) guard {
	g.firstSeed = firstTokenSeed
	return g
}

// damaged marks a guard that only matters where data is damaged, or a host starts out of the others' hearing.
func damaged(g guard) guard {
	g.firstSeed = firstDamageSeed
	return g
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
			out, err := search(cmp.Or(lastCaughtBy(g), g.firstSeed), 1)
			if err == nil {
				out, err = search(g.firstSeed, *searchLimit)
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
