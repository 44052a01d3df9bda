package admintest

import (
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const term = 5

// World is all that the agents report on.
type World struct {
	State state.ClusterState
	Hosts []*Host
	// Leader is empty while there is none.
	Leader string
	// Refusal, if set, is the leader's answer to every change.
	Refusal error
	// Delay is how long the leader takes to answer a change.
	Delay time.Duration
}

// Host is one machine. It is healthy unless a field says otherwise.
type Host struct {
	state.Member
	// Off means that nothing listens there, and Starting that its agent does but its member does not run yet.
	Off, Starting bool
	// Removed means that etcd no longer lists its member.
	Removed bool
	// Former means that it runs the previous release.
	Former bool
	// Fault, if set, is its answer to each call that would change it.
	Fault    error
	Clients  []state.Client
	Position state.Position
	// Edit, if set, changes its report.
	Edit func(*state.Report)

	uncordoned state.Cordon
}

// Host returns the host of that name.
func (w *World) Host(name string) *Host {
	return w.Hosts[slices.IndexFunc(w.Hosts, func(h *Host) bool { return h.Name == name })]
}

// LoseQuorum switches those hosts off, and leaves no leader.
func (w *World) LoseQuorum(off ...string) {
	w.Leader = ""
	for _, name := range off {
		w.Host(name).Off = true
	}
}

// Remove does what the leader would for a host that leaves.
func (w *World) Remove(name string) {
	w.Host(name).Removed = true
	w.State = w.State.WithEnrolment(w.State.Enrolment(name).Revoked())
}

func (w *World) observe() view.Observation {
	var o view.Observation
	for _, h := range w.Hosts {
		seen := view.Host{Name: h.Name, Address: h.Address}
		if !h.Off {
			seen.Report = w.report(h)
		}
		o.Hosts = append(o.Hosts, seen)
	}
	return o.Merged()
}

func (w *World) report(h *Host) *state.Report {
	r := &state.Report{
		Name: h.Name, Address: h.Address, Clock: time.Now(), Level: state.CurrentLevel, State: w.State,
		MemberID: h.ID, Phase: state.Starting, HasData: true, Uncordoned: h.uncordoned, Trust: w.trust(),
	}
	if h.Former {
		r.Level = state.PreviousLevel
	}
	if !h.Starting {
		r.Phase, r.Member = state.Running, w.memberReport(h)
	}
	if h.Edit != nil {
		h.Edit(r)
	}
	return r
}

func (w *World) memberReport(h *Host) *state.MemberReport {
	m := &state.MemberReport{
		ID: h.ID, Term: term, Applied: 100, Uptime: time.Hour, OpenFor: time.Hour, Settings: w.State.Settings(),
		Cordon: w.State.CordonOf(h.Name), AccessVersion: w.State.Version, Roots: w.trust().Accepts,
	}
	for _, other := range w.Hosts {
		if !other.Removed {
			m.Members = append(m.Members, other.Member)
		}
	}
	if w.Leader != "" && !h.Removed {
		m.Leader, m.Fresh, m.Serving = w.Host(w.Leader).ID, true, m.Cordon == 0 && !h.Learner
	}
	return m
}

// trust is that of a host which has followed the root's rotation as far as the state has come.
func (w *World) trust() state.Trust {
	rotation := w.State.Rotation
	if rotation == nil {
		return state.Trust{}
	}
	both := []string{state.Fingerprint(rotation.From), state.Fingerprint(rotation.To)}
	if w.State.Switched() {
		return state.Trust{Accepts: both[1:], Presents: both}
	}
	return state.Trust{Accepts: both, Presents: both}
}
