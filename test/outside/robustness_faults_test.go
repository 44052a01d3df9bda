package outside

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

// fault is something that is done to a host, and undone a while later.
type fault struct {
	name       string
	begin, end func(*sandbox.Host) error
}

// schedule disrupts a sandbox as its seed decides. Its sleeps are the schedule, and wait for nothing.
type schedule struct {
	*sandbox.Sandbox
	t      *testing.T
	ctx    context.Context
	random *rand.Rand
	used   *fastPaths
}

// run hands the cluster over from the bootstrap host with one fault, and then has every kind of fault happen.
func (s schedule) run() {
	kill := fault{"kill", (*sandbox.Host).Kill, func(h *sandbox.Host) error { return h.Start() }}
	faults := []fault{
		kill,
		{"kill the member process of", s.killMember, (*sandbox.Host).Heal},
		{"freeze", (*sandbox.Host).Freeze, (*sandbox.Host).Heal},
		{"partition", (*sandbox.Host).Partition, (*sandbox.Host).Heal},
		{"stop", s.stop, kill.end},
	}
	s.pause(time.Second)
	must(s.t, s.Resume(s.ctx))
	// A host that has only just started may have no member process yet, and cannot be stopped gracefully either.
	early := []fault{faults[0], faults[2], faults[3]}
	hosts := append(s.Nodes(), s.Bootstrap())
	s.inflict(early[s.random.IntN(len(early))], hosts[s.random.IntN(len(hosts))])

	type plannedFault struct {
		fault
		onLeader bool
	}
	planned := []plannedFault{{kill, true}, {kill, false}}
	for _, f := range faults[1:] {
		planned = append(planned, plannedFault{f, s.random.IntN(3) > 0})
	}
	for _, i := range s.random.Perm(len(planned)) {
		status := awaitHealthy(s.ctx, s.t, s.Sandbox)
		s.used.observe(s.ctx, s.t, s.Sandbox)
		s.inflict(planned[i].fault, s.pick(status, planned[i].onLeader))
	}
	awaitHealthy(s.ctx, s.t, s.Sandbox)
}

func (s schedule) pick(status api.Status, wantLeader bool) *sandbox.Host {
	leader, _ := status.Leader()
	if wantLeader {
		return s.Host(leader.Name)
	}
	followers := slices.DeleteFunc(s.Nodes(), func(h *sandbox.Host) bool { return h.Name == leader.Name })
	return followers[s.random.IntN(len(followers))]
}

func (s schedule) inflict(f fault, h *sandbox.Host) {
	s.pause(600 * time.Millisecond)
	s.t.Log(f.name, h.Name)
	must(s.t, f.begin(h))
	s.pause(3 * time.Second)
	must(s.t, f.end(h))
}

func (s schedule) pause(atMost time.Duration) {
	time.Sleep(time.Duration(s.random.Int64N(int64(atMost))))
}

func (s schedule) killMember(h *sandbox.Host) error { return h.KillMember(s.ctx) }

func (s schedule) stop(h *sandbox.Host) error {
	_, err := h.Stop(s.ctx)
	return err
}
