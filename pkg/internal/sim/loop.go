package main

import (
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const (
	blindAfter           = 10 * time.Second
	firstPause, maxPause = 250 * time.Millisecond, 8 * time.Second
)

// loop is the memory of a host's control loop and its observer.
type loop struct {
	// round is under way: its observation is partly read, or its step decided and not yet sent.
	round    *round
	members  []state.Member
	tracks   [maxHosts]track
	failures []failure
	waiting  string
	lastSent uint64
}

type track struct {
	looked             bool
	lookedAt, movingAt time.Duration
	applied            uint64
}

type failure struct {
	state.Failure
	pause, retryAt time.Duration
}

// round is one pass of observe, plan, act. Anything may happen between its parts.
type round struct {
	by    *node
	o     view.Observation
	asked hostSet
	step  plan.Step
	fence state.Fence

	// The rest is the truth at the time of asking, which only the invariants read.
	began     time.Duration
	cluster   *cluster
	inForce   int
	sightings [maxHosts]sighting
}

// sighting is what was so of a host when it was asked, whether or not it answered.
type sighting struct {
	holds                 api.ID
	process               *process
	fresh, open, answered bool
	// wrote is what it has written to the Endpoints and keeps there, if the leader can reach it.
	wrote *state.EndpointSet

	desired                         *state.ClusterState
	store                           store
	settings                        state.Settings
	pod                             state.Pod
	bloated, cramped, busy, streams bool
}

func (w *world) beginRound(h *node) *round {
	t := &round{by: h, began: w.now, cluster: h.data.cluster, inForce: h.data.cluster.inForce}
	names := h.desired.ExpectedHosts()
	for _, m := range h.loop.members {
		if m.Name != "" {
			names = append(names, m.Name)
		}
	}
	slices.Sort(names)
	names = slices.Compact(names)
	t.o = view.Observation{State: *h.desired, Hosts: make([]view.Host, len(names)), InWindow: true, LastSentVersion: h.loop.lastSent}
	for i, name := range names {
		t.o.Hosts[i].Name = name
	}
	return t
}

// ask reads those of the hosts that the round has not read yet.
func (w *world) ask(t *round, hosts hostSet) {
	for i := range t.o.Hosts {
		seen := &t.o.Hosts[i]
		h := w.host(seen.Name)
		if t.asked.has(h) || !hosts.has(h) {
			continue
		}
		t.asked |= 1 << h.index
		if calls(t.by, h) {
			h.publisher.renew(w.now)
			h.attendedUntil = w.now + unattendedAfter
			seen.Report, seen.Address = w.report(h), h.address
			if (h.phase == state.NoData || h.phase == state.Running && !h.fresh()) && !handshakes(t.by, h) {
				seen.BrokenLink = new(problem.PortUnreachable.On(h.name, "the peer port of %s is out of reach", h.name).Brief())
			}
		} else if addresses := t.o.State.Addresses(h.name); len(addresses) > 0 {
			seen.Address = addresses[0]
		}
		seen.Stalled = t.by.loop.tracks[h.index].stalled(seen.Report, w.now)

		s := sighting{desired: h.desired, process: h.process, fresh: h.fresh(), open: h.process != nil && h.process.open, answered: seen.Report != nil && h.phase == state.Running}
		if h.data != nil && !h.data.corrupt {
			s.holds = h.data.id
		}
		if seen.Report != nil {
			s.wrote = h.publisher.Published
		}
		if p := h.process; p != nil {
			s.store, s.settings, s.pod = h.data.applied.db(), p.settings, h.pod.Pod
			s.bloated, s.cramped, s.busy, s.streams = h.data.size() > s.store.inUse(), h.cramped(), h.busy(), w.now < p.streamsUntil
		}
		t.sightings[h.index] = s
	}
}

func (t *track) stalled(r *state.Report, now time.Duration) time.Duration {
	moving := !t.looked || now-t.lookedAt > blindAfter
	if r != nil {
		var applied uint64
		if r.Member != nil {
			applied = r.Member.Applied
			moving = moving || r.Member.Fresh || applied != t.applied
		}
		moving, t.applied = moving || r.Phase == state.NoData, applied
	}
	if t.looked, t.lookedAt = true, now; moving {
		t.movingAt = now
	}
	return now - t.movingAt
}

func (w *world) observe(t *round) view.Observation {
	w.ask(t, everyHost)
	if t.o = t.o.Merged(); len(t.o.Members) > 0 {
		t.by.loop.members = t.o.Members
	}
	t.fence = t.o.Fence()
	return t.o
}

func (w *world) observeAsLeader(t *round) bool {
	o := w.observe(t)
	if t.by.facts().ReplacedBy(o.State) {
		w.adopt(t.by, new(o.State))
	}
	self, _ := o.MemberByID(o.Leader)
	return o.Quorum && self.Name == t.by.name && self.Healthy
}

func (h *node) runsLoop() bool { return h.leads() && !h.stock && h.phase == state.Running }

// decide reports whether the host has a step to take.
func (w *world) decide(h *node) bool {
	l := &h.loop
	if l.round == nil {
		if !h.runsLoop() {
			return false
		}
		l.round = w.beginRound(h)
	}
	t := l.round
	if t.step != nil {
		return true
	}
	if l.round = nil; !w.observeAsLeader(t) {
		return false
	}
	o := t.o
	var cooling []state.Failure
	for _, f := range l.failures {
		if f.retryAt > w.now {
			cooling = append(cooling, f.Failure)
		}
	}
	if cooling != nil {
		o = o.WithFailures(h.name, cooling)
	}
	t.step = plan.Next(o)
	if wait, idle := t.step.(plan.Wait); idle {
		why := wait.String()
		if why != l.waiting && why != "" {
			w.say("%s waits: %s", h.name, why)
		}
		l.waiting = why
		return false
	}
	l.round = t
	return true
}

// act carries out the step that the host has decided, and accounts for it.
func (w *world) act(h *node) error {
	t, l := h.loop.round, &h.loop
	l.round, l.waiting = nil, ""
	loss := w.loss
	w.loss.repeats--
	if w.loss.repeats < 0 {
		w.loss = noLoss
	}
	w.say("%s, term %d: %s", h.name, t.fence.Term, t.step)
	err := w.carryOut(t, loss)
	if err == nil && loss.reply {
		err = errTimeout
	}
	w.replicate()
	if err == nil && len(l.failures) == 0 {
		return nil
	}
	next := failure{Failure: state.Failure{Step: t.step.String()}}
	l.failures = slices.DeleteFunc(l.failures, func(f failure) bool {
		if f.Step == next.Step {
			next.pause = f.pause
		}
		return f.Step == next.Step || w.now-f.retryAt > 2*idleTime
	})
	if err != nil {
		w.say("    failed: %s", err)
		if next.pause = min(max(2*next.pause, firstPause), maxPause); fail.NotYet.Is(err) {
			next.pause = firstPause
		}
		next.Why, next.retryAt = err.Error(), w.now+next.pause
		l.failures = append(l.failures, next)
	}
	return err
}
