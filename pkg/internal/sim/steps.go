package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/quorum"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const drainTTL = 10 * time.Second

var errUnfit = fail.Stale.Errorf("the host is not in the state that the step expects")

// loss is what the network drops of a step: the requests to some other hosts, or the reply.
type loss struct {
	requests hostSet
	reply    bool
	// repeats is how many further steps it befalls.
	repeats int
}

var noLoss loss

// carryOut mirrors controller.Loop.act. Each step calls judge at the moment that nothing can stop it any more.
func (w *world) carryOut(t *round, loss loss) error {
	l := t.by
	if l.process == nil {
		return errDeposed
	}
	// send delivers the step to an agent, which checks its fence and then does it.
	send := func(name string, do func(*node) error) error {
		h := w.host(name)
		// The leader's call to its own agent needs no network, but a write to its disk can time out.
		_, writes := t.step.(plan.UpdateState)
		if h == nil || !calls(l, h) || (h != l || writes) && loss.requests.has(h) {
			return errTimeout
		}
		if _, shares := t.step.(plan.ShareState); shares && t.o.State.Displaces(*h.desired) {
			w.adopt(h, &t.o.State)
		}
		if err := h.admit(t.fence); err != nil {
			return err
		}
		w.checkFence(t, h)
		return do(h)
	}
	toMember := func(target plan.Target, do func(*node) error) error {
		return send(target.Host, func(h *node) error {
			if !h.runs(target.ID) {
				return errUnfit
			}
			return do(h)
		})
	}
	switch s := t.step.(type) {
	case plan.ShareState:
		return send(s.Host, func(h *node) error {
			w.judge(t)
			return w.share(h, &t.o.State)
		})
	case plan.UpdateState:
		return w.updateState(t, s.To, send)
	case plan.Publish:
		return send(s.Host, func(h *node) error {
			w.judge(t)
			w.assign(h, s.Endpoints)
			return nil
		})
	case plan.AddLearner:
		return w.reconfigure(l, t, w.addLearner(s.Address))
	case plan.Join:
		return send(s.Host, func(h *node) error {
			record, err := h.facts().RecordInvitation(t.fence.Cluster, s.ID)
			if err != nil || h.phase != state.NoData || !handshakes(h, l) {
				return errUnfit
			}
			w.judge(t)
			h.record, h.phase, h.sponsor, h.deadline = record, state.Starting, l, w.now+joinTimeout
			return nil
		})
	case plan.Promote:
		return w.reconfigure(l, t, w.promote(s.ID))
	case plan.Readdress:
		return w.reconfigure(l, t, readdress(s.ID, s.Address))
	case plan.MoveLeader:
		return w.moveLeader(t, s.Target, send)
	case plan.Drain:
		return toMember(s.Target, func(h *node) error {
			if h.process.defrag.Running {
				return errTimeout
			}
			w.judge(t)
			h.process.open, h.process.drainedUntil = false, w.now+drainTTL
			return nil
		})
	case plan.Remove:
		return w.reconfigure(l, t, w.remove(s.ID))
	case plan.Compact:
		return w.asLeader(t, w.compact(s.Revision))
	case plan.Disarm:
		return w.asLeader(t, func(db *store) { db.full = 0 })
	case plan.Defragment:
		return toMember(s.Target, func(h *node) error { return w.defragment(t, h, s.Serial) })
	case plan.Restart:
		return toMember(s.Target, func(h *node) error {
			w.judge(t)
			w.stopMember(h)
			return nil
		})
	case plan.Prepare:
		return send(s.Host, func(h *node) error {
			if h.pod.Switching {
				return errUnfit
			}
			w.judge(t)
			w.prepare(h)
			return nil
		})
	case plan.Switch:
		return toMember(s.Target, func(h *node) error {
			if h.pod.Candidate == "" || h.pod.Switching {
				return errUnfit
			}
			w.judge(t)
			w.switchPod(h)
			return nil
		})
	case plan.BackUp:
		return send(s.Host, func(h *node) error {
			w.judge(t)
			h.backups.Running, h.backups.serial, h.backups.since = true, s.Serial, w.now
			return nil
		})
	}
	panic(fmt.Sprintf("the model has no step of kind %s", t.step.Kind()))
}

type sender func(name string, do func(*node) error) error

func (w *world) share(h *node, d *state.ClusterState) error {
	w.adopt(h, d)
	if d != h.desired && d.Newer(*h.desired) {
		return errUnfit
	}
	return nil
}

func (w *world) updateState(t *round, to state.ClusterState, send sender) error {
	to = t.o.NextVersion(to)
	t.by.loop.lastSent = to.Version
	c := t.cluster
	v := &version{to, c.version(&t.o.State)}
	written, accepted := false, 0
	for _, seen := range t.o.Hosts {
		if seen.Report == nil {
			continue
		}
		_ = send(seen.Name, func(h *node) error {
			if !written {
				w.judge(t)
				w.checkVersion(c, v)
				written, c.versions = true, append(c.versions, v)
			}
			err := w.share(h, &v.ClusterState)
			if s, member := t.o.MemberOn(h.name); err == nil && member && !s.Learner && h.process != nil && h.data.term == t.o.Term {
				accepted++
			}
			return err
		})
	}
	if accepted < quorum.Majority(len(t.o.Voters())) {
		return errors.New("too few hosts confirmed it")
	}
	w.checkConfirmed(c, v)
	c.inForce = len(c.versions) - 1
	return nil
}

func (c *cluster) version(d *state.ClusterState) *version {
	for i := len(c.versions) - 1; i >= 0; i-- {
		if v := c.versions[i]; v.Term == d.Term && v.Version == d.Version {
			return v
		}
	}
	return nil
}

func (w *world) moveLeader(t *round, to plan.Target, send sender) error {
	for _, s := range t.o.Voters() {
		if !s.Serving() {
			continue
		}
		err := send(s.Name, func(h *node) error {
			if h.process == nil {
				return errUnfit
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	if !t.by.leads() || t.by.data.term != t.fence.Term {
		return errDeposed
	}
	w.judge(t)
	if h := w.host(to.Host); !h.runs(to.ID) || !connected(t.by, h) || !w.campaign(h, true) {
		return errTimeout
	}
	return nil
}
