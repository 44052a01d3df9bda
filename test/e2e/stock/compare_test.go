//go:build heavy

package stock

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/test/internal/livedin"
)

var seeds = flag.Uint64("seeds", 22, "how many faults to compare; -run /SEED$ repeats one")

// falseAlarms would send an operator to start or replace a machine, or to look for a firewall, while all members run.
var falseAlarms = []api.ProblemCode{"NoQuorum", "HostUnreachable", "AgentStopped", "PortUnreachable", "LargePacketsLost"}

// One cluster runs at a time, so that each side has the machine to itself.
func TestNeverWorseThanStock(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			f := draw(seed)
			var stock, ours int
			t.Run("stock", func(t *testing.T) { stock = endure(newSite(t, true, f), f, seed) })
			t.Run("ours", func(t *testing.T) { ours = endure(newSite(t, false, f), f, seed) })
			if t.Logf("%s: %d requests failed, and %d on stock etcd", f.description, ours, stock); ours > stock {
				t.Error("that is worse than stock etcd")
			}
		})
	}
}

// endure returns how many requests and watch events the fault has cost.
func endure(s *site, f fault, seed uint64) int {
	mix := livedin.Usual
	mix.Seed, mix.Timeout = seed, f.timeout
	load, err := s.db.StartLoad(s.Ctx, s.client(), mix)
	s.Must(err)
	time.Sleep(time.Second)
	if !s.stock {
		defer watchStatus(s, f)()
	}
	other := s.EtcdOf(s.other)
	term := s.RaftStatus(other).RaftTerm
	failed := f.run(s)
	// Elections and moves can follow the end of a fault.
	time.Sleep(3 * time.Second)
	report := load.Stop()
	s.T.Log("elections:", s.RaftStatus(other).RaftTerm-term)
	s.T.Log("the load:", cmp.Or(report.Err(), errors.New(report.String())))
	return failed + report.Failed() + report.MissedEvents
}

// watchStatus collects the problems that status lists, until the function that it returns judges them.
func watchStatus(s *site, f fault) (judge func()) {
	ctx, stop := context.WithCancel(s.Ctx)
	seen, done := map[api.ProblemCode]string{}, make(chan struct{})
	go func() {
		defer close(done)
		// It ends only with the context.
		_, _ = s.WaitFor(ctx, func(status api.Status) bool {
			for _, p := range status.Problems {
				seen[p.Code] = p.Cause
			}
			return false
		})
	}()
	return func() {
		stop()
		<-done
		for _, code := range slices.Sorted(maps.Keys(seen)) {
			if s.T.Logf("status listed %s: %s", code, seen[code]); slices.Contains(falseAlarms, code) {
				s.T.Errorf("%s is a false alarm", code)
			}
		}
		for line := range strings.Lines(s.Run("status", "--history")) {
			if strings.Contains(line, "client connection") || strings.Contains(line, "hand leadership") {
				s.T.Log("the history has:", strings.TrimSpace(line))
			}
		}
		if f.shows != "" && seen[f.shows] == "" {
			s.T.Errorf("status never listed %s", f.shows)
		}
	}
}
