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

var FromPreviousRelease = flag.Bool("previous-release", false, "follow the previous release's guides, and test upgrades from it")

// PreviousRelease returns the directory of its source, with its binary in bin/.
func PreviousRelease(t testing.TB) string {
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
type step struct{ section, Machine, Script string }

func (s step) Shell() []string { return []string{"-euo", "pipefail", "-c", s.Script} }

func ReadGuide(t testing.TB, site *machines.Site, name string) *guide {
	t.Helper()
	root := programs.Root()
	if *FromPreviousRelease {
		root = PreviousRelease(t)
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

// HasSections fails when a page gains commands that no test runs.
func (g *guide) HasSections(want ...string) {
	g.t.Helper()
	var got []string
	for _, s := range g.steps {
		got = append(got, s.section)
	}
	if got = slices.Compact(got); !slices.Equal(got, want) {
		g.t.Fatalf("the guide has commands under %q, and the tests follow %q", got, want)
	}
}

func (g *guide) Section(name string) []step {
	g.t.Helper()
	steps := slices.DeleteFunc(slices.Clone(g.steps), func(s step) bool { return s.section != name })
	if len(steps) == 0 {
		g.t.Fatalf("the guide has no commands under %q", name)
	}
	return steps
}

func (g *guide) Follow(sections ...string) {
	g.t.Helper()
	for _, name := range sections {
		for _, s := range g.Section(name) {
			g.Run(s)
		}
	}
}

func (g *guide) Run(s step) {
	g.t.Helper()
	began := time.Now()
	out := g.site.Machine(s.Machine).Run("bash", s.Shell()...)
	// A benchmark prints its log even when it passes.
	if _, test := g.t.(*testing.T); test {
		g.t.Logf("%s, on %s, took %s:\n%s", s.section, s.Machine, time.Since(began).Round(time.Millisecond), out)
	}
}

// Begin starts a section of one step that runs in the foreground. The result waits for it to succeed.
func (g *guide) Begin(section string) (finish func()) {
	g.t.Helper()
	s := g.Section(section)[0]
	p := Start(g.t, g.site.Machine(s.Machine), "bash", s.Shell()...)
	return func() { p.Succeeds(g.t) }
}

func (g *guide) RunOn(m *machines.Machine, section string) {
	g.t.Helper()
	s := g.Section(section)[0]
	s.Machine = m.Name
	g.Run(s)
}
