package main

import (
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/change"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// demands are the events that make maintenance tasks due.
var demands = []*eventKind{
	onLeader("clients churn", func(w *world, l *node, e event) { w.write(l, 0, api.Size(1+e.n%12)*100*api.MiB) }),
	onLeader("clients fill the quota with history", func(w *world, l *node, _ event) { w.write(l, 0, l.process.settings.Quota) }),
	onLeader("clients add live data", func(w *world, l *node, e event) { w.write(l, api.Size(1+e.n%12)*100*api.MiB, 0) }),
	deleteKeys,
	// Keys are deleted only when the cure has been tried in vain.
	onLeader("clients fill the quota with live data", func(w *world, l *node, e event) {
		w.write(l, l.process.settings.Quota, 0)
		run.do(w, event{n: 20})
		deleteKeys.do(w, e)
	}),
	onLeader("the user asks for a defragmentation", func(w *world, l *node, e event) {
		w.change(l, change.Request{Operations: []change.Operation{change.Defrag{}}, Consent: e.n%2 == 0})
	}),
	onLeader("the user changes a setting", func(w *world, l *node, e event) {
		w.lose(loss{requests: hostSet(e.n & e.who), repeats: e.n % 8})
		w.edit(l, func(cfg *api.Cluster) {
			cfg.Etcd.Timing = []api.Timing{api.TimingStandard, api.TimingSlow}[e.n%2]
			cfg.Storage.Quota += api.Size(e.who%2) * 100 * api.MiB
		})
	}),
	onLeader("the user changes the image", func(w *world, l *node, e event) {
		w.say("    to %s", images[e.n%len(images)])
		w.edit(l, func(cfg *api.Cluster) { cfg.Image = images[e.n%len(images)] })
	}),
	onHost("has a snapshot read from it", func(w *world, h *node, _ event) {
		if h.process != nil && h.process.open {
			h.process.streamsUntil = w.now + 3*backupTime
		}
	}),
	onHost("has its backup store break", func(_ *world, h *node, _ event) { h.storeBroken = true }),
}

var deleteKeys = onLeader("clients delete keys", func(w *world, l *node, e event) {
	w.propose(l, func(s *store) {
		gone := min(s.live, api.Size(1+e.n%4)*70*api.MiB)
		s.live, s.history = s.live-gone, s.history+gone
		s.earlier, s.revision, s.writtenAt = s.recent(w.now), s.revision+10, w.now
	})
})

func onLeader(what string, do func(*world, *node, event)) *eventKind {
	return &eventKind{func(w *world, e event) {
		if l := w.leader(e.who); l != nil && l.fresh() {
			w.say("%s", what)
			do(w, l, e)
		}
	}}
}

func (w *world) edit(l *node, edit func(*api.Cluster)) {
	cfg := l.desired.Config
	edit(&cfg)
	w.change(l, change.Request{Operations: []change.Operation{change.Configure{Cluster: cfg}}, Consent: true})
}

// operateUpkeep does what only a person can, and only once the cluster has come to rest: one that loops never gets it.
func (w *world) operateUpkeep(d *version) {
	l, committed := w.leader(0), w.latest().committed
	resting, voters := committed.countVoters(func(m state.Member) bool {
		h := w.hostAt(m.Address)
		return h.fresh() && h.process.open && !h.busy()
	})
	if l == nil || !w.idle || resting < voters {
		return
	}
	switch s := committed.db(); {
	case s.full != 0 && voters == 2 && !d.MayPause && s.live*100 < d.Config.Storage.Quota*88:
		w.say("two voters can spare neither, so the user accepts a pause")
		w.change(l, change.Request{Operations: []change.Operation{change.Defrag{}}, Consent: true})
	case s.full != 0 && s.live*100 >= d.Config.Storage.Quota*88:
		w.say("the user raises the quota")
		w.edit(l, func(cfg *api.Cluster) { cfg.Storage.Quota *= 2 })
	case bad(d.Config.Image) && d.Rollout == nil:
		w.say("there is nothing to go back to, so the user applies a good image")
		w.edit(l, func(cfg *api.Cluster) { cfg.Image = images[0] })
	}
}

// lackOfUpkeep says which maintenance task is still to be done.
func (w *world) lackOfUpkeep(d *version) string {
	committed := w.latest().committed
	for _, m := range committed.members {
		switch h := w.hostAt(m.Address); {
		case h.busy():
			return h.name + " is still busy"
		case !h.process.settings.Equal(d.Settings()):
			return h.name + " runs with old settings"
		case h.pod.Revision != "" && h.pod.Revision != revisionOf(&d.ClusterState):
			return h.name + " runs an old pod"
		}
	}
	switch {
	case committed.db().full != 0:
		return "NOSPACE stands"
	case d.Defrag != nil:
		return "the defragmentation that was asked for has not ended"
	case d.Rollout != nil:
		return "the rollout has not ended"
	}
	return ""
}

func (h *node) busy() bool { return h.process != nil && (h.process.defrag.Running || h.pod.Switching) }

// mayBeDue is generous: it only tells a drain for a maintenance task from one for a removal.
func (v verdict) mayBeDue(h *node) bool {
	s := v.sightings[h.index]
	return s.bloated || v.sightings[v.by.index].store.full != 0 || v.mayBe(func(d *version) bool {
		return d.Defrag != nil || !d.Settings().Equal(s.settings) || s.pod.Revision != "" && s.pod.Revision != revisionOf(&d.ClusterState)
	})
}

// curing reports a step that may be part of the cure for NOSPACE, which a new pod never is.
func (v verdict) curing() bool {
	_, newPod := v.step.(plan.Switch)
	return !newPod && slices.ContainsFunc(v.sightings[:], func(s sighting) bool { return s.store.full != 0 })
}

// passedOver reports a member that the cure need not wait for.
func (v verdict) passedOver(m state.Member) bool {
	s := v.sightings[v.hostAt(m.Address).index]
	return v.curing() && (!s.answered || !s.fresh || s.holds != m.ID)
}

// interrupt checks a maintenance task. A leader that has been deposed since has had its successor's steps to contend with.
func (v verdict) interrupt(id api.ID) {
	if !v.current() {
		return
	}
	m, _ := v.view.member(id)
	h := v.hostAt(m.Address)
	v.disrupt(id)
	v.respectLock()
	v.outOfDispute()
	for _, other := range v.view.members {
		o := v.hostAt(other.Address)
		if other.ID != id && !v.passedOver(other) && (!v.healthy(other) || v.sightings[o.index].busy && o.busy()) {
			v.violate(oneAtATime, "%s, while %s is unhealthy or busy", v.step, o.name)
		}
		if !v.curing() && v.sightings[o.index].streams && o.process != nil && v.now < o.process.streamsUntil {
			v.violate(inOrder, "%s, while a snapshot is read from %s", v.step, o.name)
		}
	}
	accepted := v.curing() && v.mayBe(func(d *version) bool { return d.MayPause })
	switch healthy, voters := v.view.countVoters(v.healthy); {
	case voters == 1 && !m.Learner:
	case !m.Learner && !accepted && (voters == 2 || v.curing() && spare(healthy, voters) < 1):
		v.violate(quorumKept, "%s, which is one of %d healthy of %d voters", v.step, healthy, voters)
	case h == v.by:
		v.violate(noLostRequest, "%s, while it leads", v.step)
	case h.process.open && v.sightings[h.index].process == h.process && v.now-v.began <= promptly:
		v.violate(noLostRequest, "%s, with its client port open", v.step)
	}
}

func (v verdict) restart(s plan.Restart) {
	v.interrupt(s.ID)
	h := v.host(s.Host)
	if v.sightings[h.index].process == h.process && h.desired.Settings().Equal(h.process.settings) && h.desired == v.sightings[h.index].desired {
		v.violate(inOrder, "%s, which would start with the same again", v.step)
	}
}

func (v verdict) switchPod(s plan.Switch) {
	v.interrupt(s.ID)
	if !v.sightings[v.host(s.Host).index].pod.Proven {
		v.violate(inOrder, "%s, which is not proven there", v.step)
	}
	if r := v.o.State.Rollout; r != nil && v.savedAt < v.rolledAt[r.Serial] {
		v.violate(inOrder, "%s, with no snapshot since the rollout began", v.step)
	}
}

func (v verdict) compact(to int64) {
	if s := v.sightings[v.by.index].store; s.full == 0 && to > v.by.data.applied.db().recent(v.now) {
		v.violate(noLostRequest, "%s, which watchers have not reached", v.step)
	}
}

func (v verdict) disarm() {
	if slices.ContainsFunc(v.view.members, func(m state.Member) bool {
		h := v.hostAt(m.Address)
		return v.sightings[h.index].cramped && h.runs(m.ID) && h.cramped() && !v.passedOver(m)
	}) {
		v.violate(inOrder, "%s, while a member has no room", v.step)
	}
}

func (h *node) cramped() bool { return h.process != nil && h.data.size() >= h.process.settings.Quota }
