//go:build kubelet

package kubelet

import (
	"flag"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/test/internal/machines"
	"github.com/etcdpivot/etcdpivot/test/internal/programs"
)

var fromPreviousRelease = flag.Bool("previous-release", false, "follow the previous release's guides, and test upgrades from it")

// previousRelease returns the directory of its source, with its binary in bin/.
func previousRelease(t testing.TB) string {
	t.Helper()
	dir, err := programs.PreviousRelease()
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

// guide is a page of docs/ whose sh blocks start with "# on MACHINE, ...".
type guide struct {
	t     testing.TB
	site  *machines.Site
	steps []step
}

// step is one block on one machine.
type step struct{ section, machine, script string }

func (s step) shell() []string { return []string{"-euo", "pipefail", "-c", s.script} }

func readGuide(t testing.TB, site *machines.Site, name string) *guide {
	t.Helper()
	root := programs.Root()
	if *fromPreviousRelease {
		root = previousRelease(t)
	}
	page, err := programs.Page(root, name)
	if err != nil {
		t.Fatal(err)
	}
	g := &guide{t: t, site: site}
	for _, part := range strings.Split(string(page), "\n## ") {
		section, _, _ := strings.Cut(part, "\n")
		for _, block := range strings.Split(part, "\n```sh\n")[1:] {
			block, _, _ = strings.Cut(block, "```")
			first, script, _ := strings.Cut(block, "\n")
			names, ok := strings.CutPrefix(first, "# on ")
			if !ok {
				t.Fatalf("%s: a block under %q does not say where it runs", name, section)
			}
			for machine := range strings.SplitSeq(names, ", ") {
				g.steps = append(g.steps, step{section, machine, script})
			}
		}
	}
	return g
}

// hasSections fails when a page gains commands that no test runs.
func (g *guide) hasSections(want ...string) {
	g.t.Helper()
	var got []string
	for _, s := range g.steps {
		got = append(got, s.section)
	}
	if got = slices.Compact(got); !slices.Equal(got, want) {
		g.t.Fatalf("the guide has commands under %q, and the tests follow %q", got, want)
	}
}

func (g *guide) section(name string) []step {
	g.t.Helper()
	steps := slices.DeleteFunc(slices.Clone(g.steps), func(s step) bool { return s.section != name })
	if len(steps) == 0 {
		g.t.Fatalf("the guide has no commands under %q", name)
	}
	return steps
}

func (g *guide) follow(sections ...string) {
	g.t.Helper()
	for _, name := range sections {
		for _, s := range g.section(name) {
			g.run(s)
		}
	}
}

func (g *guide) run(s step) {
	g.t.Helper()
	began := time.Now()
	out := g.site.Machine(s.machine).Run("bash", s.shell()...)
	// A benchmark prints its log even when it passes.
	if _, test := g.t.(*testing.T); test {
		g.t.Logf("%s, on %s, took %s:\n%s", s.section, s.machine, time.Since(began).Round(time.Millisecond), out)
	}
}

// begin starts a section of one step that runs in the foreground. The result waits for it to succeed.
func (g *guide) begin(section string) (finish func()) {
	g.t.Helper()
	s := g.section(section)[0]
	p := start(g.t, g.site.Machine(s.machine), "bash", s.shell()...)
	return func() { p.succeeds(g.t) }
}
