package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// The checks here read the world and never the planner's view of it. No planner can know of a fault
// that strikes after it looked, so a step is at fault only if it was wrong both then and now.

type invariant string

const (
	soundEndpoints invariant = "the Endpoints list voters, and never none"
	noLostWrite    invariant = "no lost write"
	noLostChange   invariant = "no lost change of the config"
	quorumKept     invariant = "no quorum put at risk"
	oneAtATime     invariant = "one disruption at a time"
	noLostRequest  invariant = "no planned step costs a request"
	asAsked        invariant = "the membership changes only as asked"
	oneCluster     invariant = "one cluster"
	fenced         invariant = "a deposed leader is not obeyed"
	dataKept       invariant = "no data in use is set aside"
	rightData      invariant = "the majority's data wins"
	inOrder        invariant = "a maintenance task waits for what it needs"
	wayBack        invariant = "a trial keeps its way back"
	stockLetIn     invariant = "no stock member is shut out"
	stockLeftAlone invariant = "no step beside a stock member"
	tokenTerms     invariant = "a token keeps its terms"
	converges      invariant = "the cluster converges"
	noPanic        invariant = "no panic"
)

// promptly is how long a step may take to land and still be covered by the drain that it relied on.
const promptly = 2500 * time.Millisecond

type violation struct {
	invariant invariant
	how       string
}

func (w *world) violate(i invariant, format string, args ...any) {
	if w.broken == nil && (w.setup.only == "" || w.setup.only == i) {
		w.broken = &violation{i, fmt.Sprintf(format, args...)}
	}
}

// verdict judges one step against the membership that it meets.
type verdict struct {
	*world
	*round
	view *entry
}

// judge is called as a step takes effect.
func (w *world) judge(t *round) {
	w.tally[t.step.Kind()]++
	v := verdict{w, t, t.by.data.applied}
	v.besideStock()
	switch s := t.step.(type) {
	case plan.UpdateState:
		v.updateState(s.To)
		v.outvote(s.To)
	case plan.Publish:
		v.publish(s.Endpoints)
	case plan.AddLearner:
		v.outOfDispute()
		if !v.mayWant(s.Host) && !v.mayBe(func(d *version) bool { return d.Enrolment(s.Host).Standby }) {
			w.violate(asAsked, "%s is added, and is not in the config", s.Host)
		}
	case plan.Promote:
		v.promote(s.ID)
		v.remember(s.ID)
	case plan.MoveLeader:
		// A leader whose data is wrong is out of service already.
		if !t.o.State.Differences.Outvoted(t.by.data.id) {
			v.disrupt(t.by.data.id)
		}
		if m, _ := v.view.member(s.ID); !v.serves(m) {
			w.violate(noLostRequest, "leadership goes to %s, which does not serve", s.Host)
		}
	case plan.Drain:
		// A leader that has been deposed since has had its successor's steps to contend with.
		if v.current() {
			v.drain(s.ID)
		}
	case plan.Remove:
		v.remove(s.ID)
		if v.view.votes(s.ID) {
			v.remember(s.ID)
		}
	case plan.Compact:
		v.compact(s.Revision)
	case plan.Disarm:
		v.disarm()
	case plan.Defragment:
		v.interrupt(s.ID)
	case plan.Restart:
		v.restart(s)
	case plan.Switch:
		v.switchPod(s)
	}
}

func (v verdict) current() bool { return v.cluster.committed.term == v.fence.Term }

// mayBe reports whether it is so in any config that could count, from the turn's beginning until now.
func (v verdict) mayBe(so func(*version) bool) bool {
	return slices.ContainsFunc(v.cluster.versions[v.inForce:], so)
}

func lists(d *version, name string) bool {
	return slices.ContainsFunc(d.Config.Nodes, func(n api.Node) bool { return n.Name == name })
}

func (v verdict) mayWant(name string) bool {
	return v.mayBe(func(d *version) bool { return lists(d, name) })
}

func (v verdict) healthy(m state.Member) bool {
	h := v.hostAt(m.Address)
	s := v.sightings[h.index]
	return s.holds == m.ID && s.fresh || h.runs(m.ID) && h.fresh()
}

func (v verdict) serves(m state.Member) bool {
	h := v.hostAt(m.Address)
	s := v.sightings[h.index]
	return s.holds == m.ID && s.fresh && s.open || h.runs(m.ID) && h.fresh() && h.process.open
}

// alive is the opposite benefit of the doubt: healthy then and now, and known to be.
func (v verdict) alive(m state.Member) bool {
	h := v.hostAt(m.Address)
	s := v.sightings[h.index]
	return s.answered && s.fresh && s.process == h.process && h.runs(m.ID) && h.fresh()
}

func (v verdict) nodesServe(d *version) bool {
	serving, _ := v.view.countVoters(func(m state.Member) bool { return lists(d, v.hostAt(m.Address).name) && v.serves(m) })
	return serving == len(d.Config.Nodes)
}

func spare(healthy, voters int) int { return healthy - voters/2 - 1 }

func (v verdict) updateState(to state.ClusterState) {
	if r := to.Rollout; r != nil && v.rolledAt[r.Serial] == 0 {
		v.rolledAt[r.Serial] = v.now
	}
	if base := v.cluster.version(&v.o.State); !base.follows(v.cluster.versions[v.inForce]) {
		v.violate(noLostChange, "version %d is written over a confirmed one that it has not seen", base.Version+1)
	}
	if to.Installed && !v.o.State.Installed && len(to.Config.Nodes) < to.Config.Replicas {
		v.violate(asAsked, "the install is called complete with %d of %d nodes", len(to.Config.Nodes), to.Config.Replicas)
	}
	for _, m := range v.cluster.committed.members {
		h := v.hostAt(m.Address)
		if to.Installed && h.isBootstrap() {
			v.violate(asAsked, "the install is called complete while the bootstrap member exists")
		}
		if v.current() && to.Enrolment(h.name).Gone && !v.o.State.Enrolment(h.name).Gone {
			v.violate(quorumKept, "the bundle of %s is revoked while it is a member", h.name)
		}
	}
}

// remember checks who holds the confirmed config once that member has gained its vote, or lost it.
// To lose the config outright takes several more faults, which too few schedules have.
func (v verdict) remember(changed api.ID) {
	holds := func(d *state.ClusterState) bool {
		return d != nil && d.Cluster.ID == v.cluster.ID && v.cluster.version(d).follows(v.cluster.versions[v.inForce])
	}
	var holders, voters int
	for _, m := range v.view.members {
		if m.Learner != (m.ID == changed) {
			continue
		}
		voters++
		if h := v.hostAt(m.Address); holds(v.sightings[h.index].desired) || holds(h.desired) {
			holders++
		}
	}
	if spare(holders, voters) < 0 {
		v.violate(noLostChange, "%s, which leaves the confirmed config with %d of %d voters", v.step, holders, voters)
	}
}

func (d *version) follows(other *version) bool {
	for d != nil && d != other {
		d = d.parent
	}
	return d != nil
}

func (v verdict) publish(r *state.EndpointSet) {
	if r == nil {
		return
	}
	if len(r.Serving) == 0 {
		v.violate(soundEndpoints, "nobody is listed")
	}
	for _, m := range r.Serving {
		if now, _ := v.cluster.committed.member(m.ID); now.Learner {
			v.violate(soundEndpoints, "the learner %s is listed", m.Name)
		}
		if s := v.sightings[v.hostAt(m.Address).index]; !s.open {
			v.violate(soundEndpoints, "%s is listed with its port closed", m.Name)
		}
	}
}

func (v verdict) promote(id api.ID) {
	m, _ := v.view.member(id)
	name := v.hostAt(m.Address).name
	healthy, voters := v.view.countVoters(v.healthy)
	another := slices.ContainsFunc(v.view.members, func(o state.Member) bool { return o.Learner && o.ID != id && v.healthy(o) })
	switch {
	case !v.mayWant(name):
		v.violate(asAsked, "%s is promoted, and is not in the config", name)
	case !v.mayBe(func(d *version) bool { return !d.Provisional }):
		v.violate(oneCluster, "%s is promoted in a cluster that would still yield", name)
	case !v.healthy(m):
		v.violate(quorumKept, "%s is promoted without having caught up", name)
	case spare(healthy+1, voters+1) < 0:
		v.violate(quorumKept, "promoting %s leaves %d healthy of %d voters", name, healthy+1, voters+1)
	case voters == 1 && !another && !v.mayBe(func(d *version) bool { return d.Config.NodeCount() == 1 }):
		v.violate(quorumKept, "promoting %s makes two voters, with no third ready", name)
	case v.lockHolder() == v.hostAt(m.Address) && v.began >= v.lock.since && spare(healthy, voters+1) < spare(healthy, voters):
		v.violate(quorumKept, "promoting %s raises the quorum, while it may be switched off", name)
	}
}

func (v verdict) disrupt(id api.ID) {
	for _, m := range v.view.members {
		if !m.Learner && m.ID != id && !v.serves(m) && !v.passedOver(m) {
			v.violate(oneAtATime, "%s, while %s is out of service", v.step, v.hostAt(m.Address).name)
		}
	}
}

func (v verdict) drain(id api.ID) {
	m, _ := v.view.member(id)
	v.disrupt(id)
	if h := v.hostAt(m.Address); !v.mayBeDue(h) && !v.mayBe(func(d *version) bool { return d.CordonOf(h.name) != 0 }) {
		v.letGo(m)
	}
	if id == v.by.data.id {
		v.violate(noLostRequest, "%s is drained while it leads", m.Name)
	}
}

// letGo checks that nothing depends on a live voter any more.
func (v verdict) letGo(m state.Member) {
	h := v.hostAt(m.Address)
	if !v.mayBe(func(d *version) bool { return !lists(d, h.name) && v.nodesServe(d) }) {
		v.violate(asAsked, "%s, although it is wanted or the nodes do not all serve", v.step)
	}
	if !h.isBootstrap() {
		return
	}
	v.released()
	if !v.mayBe(func(d *version) bool { return !d.Config.Publish.On() }) && !v.withdrawn(m.ID) {
		v.violate(noLostRequest, "%s, before the Endpoints list only nodes", v.step)
	}
}

// withdrawn leaves aside a publisher that is cut off. It may write until its lease ends, and no leader can prevent that.
func (v verdict) withdrawn(id api.ID) bool {
	var written, listed bool
	for _, s := range v.sightings {
		if s.wrote != nil {
			written, listed = true, listed || indexOf(s.wrote.Serving, id) >= 0
		}
	}
	return written && !listed
}

func (v verdict) released() {
	if !v.mayBe(func(d *version) bool { return d.Released || d.Config.Bootstrap.Removal != api.RemovalManual }) {
		v.violate(asAsked, "%s, before the release", v.step)
	}
}

func (v verdict) remove(id api.ID) {
	m, _ := v.view.member(id)
	h := v.hostAt(m.Address)
	wanted := !v.mayBe(func(d *version) bool { return !lists(d, h.name) })
	damaged := v.sightings[h.index].holds == id && v.o.State.Differences.Outvoted(id)
	if damaged && v.sightings[h.index].answered {
		v.replace(h)
	}
	if m.Learner {
		if wanted && v.alive(m) && !damaged {
			v.violate(asAsked, "the learner %s is removed, although it is wanted and has caught up", h.name)
		}
		return
	}
	others, voters := v.view.countVoters(func(o state.Member) bool { return o.ID != id && v.healthy(o) })
	hasData := v.sightings[h.index].holds == id && h.holds(id)
	switch {
	case spare(others, voters-1) < 0:
		v.violate(quorumKept, "removing %s leaves %d healthy of %d voters", h.name, others, voters-1)
	case wanted && hasData && !damaged:
		v.violate(asAsked, "%s is removed, although it is wanted and has its data", h.name)
	case h == v.by:
		v.violate(noLostRequest, "%s is removed while it leads", h.name)
	case h.isBootstrap() && hasData && !damaged:
		v.released()
	}
	if !v.alive(m) || damaged {
		return
	}
	if spare(others, voters-1) < spare(others+1, voters) && !v.mayBe(v.nodesServe) {
		v.violate(quorumKept, "without %s fewer failures can be survived, and no smaller cluster is in place", h.name)
	}
	v.disrupt(id)
	v.letGo(m)
	if h.process.open && v.now-v.began <= promptly {
		v.violate(noLostRequest, "%s is removed with its client port open", h.name)
	}
}
