package main

import (
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// healthInterval is how long etcd's strict reconfiguration check wants a voter to have been connected.
const healthInterval = 5 * time.Second

var (
	errDeposed   = fail.Stale.Errorf("leadership has changed")
	errUnhealthy = fail.NotYet.Errorf("etcd: unhealthy cluster")
	errNotReady  = fail.NotYet.Errorf("etcd: the learner is not ready")
	errUnstarted = fail.NotYet.Errorf("etcd: not enough started members")
	errNoMember  = errors.New("etcd: no such member")
	errTaken     = errors.New("etcd: the peer URL exists")
	errTimeout   = errors.New("no answer")
)

// A proposal is etcd's own check of a change, and the membership that it leads to.
type proposal func(l *node, members []state.Member) ([]state.Member, error)

// reconfigure leaves a change that finds no majority in the log, from where it may commit later.
func (w *world) reconfigure(l *node, t *round, propose proposal) error {
	if !l.leads() || l.data.term != t.fence.Term {
		return errDeposed
	}
	if l.data.last.changed > l.data.applied.index {
		return errTimeout
	}
	members, err := propose(l, slices.Clone(l.data.applied.members))
	if err != nil {
		return err
	}
	w.judge(t)
	l.data.append(members)
	w.replicate()
	if l.data.applied != l.data.last {
		return errTimeout
	}
	return nil
}

func (w *world) settledVoters(l *node) (settled, voters int) {
	return l.data.applied.countVoters(func(m state.Member) bool {
		p := w.peer(l, m)
		return p == l || p != nil && w.now-w.cutAt[l.index][p.index] >= healthInterval
	})
}

func indexOf(members []state.Member, id api.ID) int {
	return slices.IndexFunc(members, func(m state.Member) bool { return m.ID == id })
}

func taken(members []state.Member, addr netip.Addr) bool {
	return slices.ContainsFunc(members, func(m state.Member) bool { return m.Address == addr })
}

func mostlyStarted(members []state.Member) bool {
	return (&entry{members: members}).hasMajority(func(m state.Member) bool { return m.Name != "" })
}

func (w *world) addLearner(addr netip.Addr) proposal {
	return func(l *node, members []state.Member) ([]state.Member, error) {
		if settled, voters := w.settledVoters(l); voters > 1 && 2*settled <= voters+1 {
			return nil, errUnhealthy
		}
		if taken(members, addr) {
			return nil, errTaken
		}
		return append(members, state.Member{ID: w.newID(), Address: addr, Learner: true}), nil
	}
}

// promote is as lax as etcd, to which a learner that once had most of the log is ready, running or not.
func (w *world) promote(id api.ID) proposal {
	return func(l *node, members []state.Member) ([]state.Member, error) {
		i := indexOf(members, id)
		if i < 0 || !members[i].Learner {
			return nil, errNoMember
		}
		p := w.hostAt(members[i].Address)
		if members[i].Name == "" && (!p.holds(id) || 10*p.data.last.index < 9*l.data.last.index) {
			return nil, errNotReady
		}
		members[i].Learner = false
		return members, nil
	}
}

func (w *world) remove(id api.ID) proposal {
	return func(l *node, members []state.Member) ([]state.Member, error) {
		i := indexOf(members, id)
		if i < 0 {
			return nil, errNoMember
		}
		m := members[i]
		members = slices.Delete(members, i, i+1)
		switch settled, voters := w.settledVoters(l); {
		case m.Learner:
		case !mostlyStarted(members):
			return nil, errUnstarted
		case w.peer(l, m) != nil && 2*(settled-1) <= voters-1:
			return nil, errUnhealthy
		}
		return members, nil
	}
}

func readdress(id api.ID, addr netip.Addr) proposal {
	return func(_ *node, members []state.Member) ([]state.Member, error) {
		i := indexOf(members, id)
		if i < 0 {
			return nil, errNoMember
		}
		if taken(members, addr) {
			return nil, errTaken
		}
		members[i].Address = addr
		return members, nil
	}
}
