package plan

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// maxForecast is several times the length of the longest plan, which replaces all five nodes.
const maxForecast = 400

// Forecast returns the steps that Next would take to reach the nodes of to, if each step
// worked, each new host came up, and whatever is down stayed down. It leaves out routine steps.
// Its error is what would stop it.
func Forecast(o view.Observation, to state.ClusterState) ([]Step, error) {
	if !o.Quorum {
		return nil, view.WhyNoQuorum(o)
	}
	old := o.State
	o = After(o, UpdateState{To: to})
	for _, s := range o.MembersWhere(func(s view.MemberState) bool { return s.Report != nil }) {
		// Work that is under way counts as done.
		o.Update(s.Name, func(r *state.Report) {
			if s.Busy() {
				r.Member.Fresh, r.Member.Serving, r.Member.DrainedFor = true, !s.Learner, 0
			}
			r.Member.Store.Defrag.Running, r.Member.Store.Compacting, r.Member.Store.Streams = false, false, 0
			r.Backup.Running, r.Backup.Uncopied, r.Pod.Switching = false, false, false
		})
	}
	for _, h := range o.Hosts {
		// A host that is joining does not count as down.
		s, member := o.MemberOn(h.Name)
		switch joining := o.In(h, state.Starting) || o.In(h, state.Running); {
		case joining && !member && to.Wants(h.Name):
			o.Update(h.Name, func(r *state.Report) { r.Phase, r.Member = state.NoData, nil })
		case joining && s.Learner && !s.Healthy && h.BrokenLink == nil && h.Stalled < view.DeadAfter:
			o = After(o, Join{targetOf(s)})
		}
	}
	for i := range o.Hosts {
		if s, _ := o.MemberOn(o.Hosts[i].Name); !s.Healthy {
			o.Hosts[i].Stalled = max(o.Hosts[i].Stalled, view.DeadAfter)
		}
		o.Update(o.Hosts[i].Name, func(r *state.Report) { r.Failures = nil })
	}
	for i, n := range to.Config.Nodes {
		if _, member := o.MemberOn(n.Name); !member && o.Host(n.Name).Report == nil {
			if !n.Address.IsValid() {
				n.Address = netip.AddrFrom4([4]byte{0, 0, 0, byte(i + 1)})
			}
			o.Hosts = slices.DeleteFunc(o.Hosts, func(h view.Host) bool { return h.Name == n.Name })
			o.Hosts = append(o.Hosts, view.Host{Name: n.Name, Address: n.Address, Report: &state.Report{Phase: state.NoData, State: to, Level: state.CurrentLevel}})
		}
	}

	var steps []Step
	for range maxForecast {
		step := Next(o)
		// A long backlog would be hundreds of steps.
		if _, compacts := step.(Compact); compacts {
			step = Compact{compactionGoal(o)}
		}
		if wait, done := step.(Wait); done {
			// An install that still lacks nodes may get no further, and that is no fault of this change.
			if hasChangedNodesFrom(o, old) || !to.Installed && to.Vacancies() > 0 {
				return steps, nil
			}
			return steps, cmp.Or(wait.Why, errors.New("no step leads there"))
		}
		if !routine(step) {
			steps = append(steps, step)
		}
		o = After(o, step)
	}
	return steps, errors.New("the plan does not end")
}

// routine reports whether a step says nothing about a change: it disturbs no member, and is taken with any change or none.
func routine(step Step) bool {
	switch s := step.(type) {
	case ShareState, Drill:
		return true
	case BackUp:
		return s.Serial == 0
	}
	return false
}

// hasChangedNodesFrom reports whether every node that the state adds to old votes, and every node that it drops is no member.
// What an earlier change has left undone does not count, or two dead nodes could each keep the other from being removed.
func hasChangedNodesFrom(o view.Observation, old state.ClusterState) bool {
	toAdd := func(n api.Node) bool {
		s, member := o.MemberOn(n.Name)
		return !old.Wants(n.Name) && (!member || s.Learner)
	}
	toRemove := func(n api.Node) bool {
		_, member := o.MemberOn(n.Name)
		return member && !o.State.Keeps(n.Name)
	}
	return !slices.ContainsFunc(o.State.Config.Nodes, toAdd) && !slices.ContainsFunc(old.Config.Nodes, toRemove)
}

// After returns the observation as it would be once the step has worked.
func After(o view.Observation, step Step) view.Observation {
	o = o.Clone()
	step.predict(&o)
	return o
}

// entryOf returns the member's entry in the membership, for a prediction to change.
func entryOf(o view.Observation, id api.ID) *state.Member {
	return &o.Members[slices.IndexFunc(o.Members, func(m state.Member) bool { return m.ID == id })]
}

func backInService(o view.Observation, host string, change func(*state.Report)) {
	s, _ := o.MemberOn(host)
	o.Update(host, func(r *state.Report) {
		r.Member.Serving, r.Member.DrainedFor = !s.Learner, 0
		change(r)
	})
}

func unusedID(o view.Observation) api.ID {
	for id := api.ID(1); ; id++ {
		_, taken := o.MemberByID(id)
		_, remembered := o.State.Differences.Of(id)
		if !taken && !remembered && !slices.ContainsFunc(o.Hosts, func(h view.Host) bool { return h.Report != nil && h.Report.MemberID == id }) {
			return id
		}
	}
}
