package plan

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// maxForecast is several times the length of the longest plan, which replaces all five nodes.
const maxForecast = 400

// Forecast returns the steps that Next would take to reach the nodes of to, if each step
// worked, each new host came up, and whatever is down stayed down. It leaves out routine steps.
// Its error is what would stop it.
func Forecast(o Observation, to state.ClusterState) ([]Step, error) {
	if !o.Quorum {
		return nil, errors.New(o.whyNoQuorum())
	}
	old := o.State
	o = o.After(UpdateState{To: to})
	for _, s := range o.membersWhere(func(s MemberState) bool { return s.Report != nil }) {
		// Work that is under way counts as done.
		o.update(s.Name, func(r *state.Report) {
			if s.busy() {
				r.Member.Fresh, r.Member.Serving, r.Member.DrainedFor = true, !s.Learner, 0
			}
			r.Member.Store.Defrag.Running, r.Member.Store.Compacting, r.Member.Store.Streams = false, false, 0
			r.Backup.Running, r.Backup.Uncopied, r.Pod.Switching = false, false, false
		})
	}
	for _, h := range o.Hosts {
		// A host that is joining does not count as down.
		s, member := o.MemberOn(h.Name)
		switch joining := o.in(h, state.Starting) || o.in(h, state.Running); {
		case joining && !member && to.Wants(h.Name):
			o.update(h.Name, func(r *state.Report) { r.Phase, r.Member = state.NoData, nil })
		case joining && s.Learner && !s.Healthy && h.BrokenLink == "" && h.Stalled < deadAfter:
			o = o.After(Join{s.target()})
		}
	}
	for i := range o.Hosts {
		if s, _ := o.MemberOn(o.Hosts[i].Name); !s.Healthy {
			o.Hosts[i].Stalled = max(o.Hosts[i].Stalled, deadAfter)
		}
		o.update(o.Hosts[i].Name, func(r *state.Report) { r.Failures = nil })
	}
	for i, n := range to.Config.Nodes {
		if _, member := o.MemberOn(n.Name); !member && o.Host(n.Name).Report == nil {
			if !n.Address.IsValid() {
				n.Address = netip.AddrFrom4([4]byte{0, 0, 0, byte(i + 1)})
			}
			o.Hosts = slices.DeleteFunc(o.Hosts, func(h Host) bool { return h.Name == n.Name })
			o.Hosts = append(o.Hosts, Host{Name: n.Name, Address: n.Address, Report: &state.Report{Phase: state.NoData, State: to, Level: state.CurrentLevel}})
		}
	}

	var steps []Step
	for range maxForecast {
		step := Next(o)
		// A long backlog would be hundreds of steps.
		if _, compacts := step.(Compact); compacts {
			step = Compact{o.compactionGoal()}
		}
		if wait, done := step.(Wait); done {
			// An install that still lacks nodes may get no further, and that is no fault of this change.
			if o.hasChangedNodesFrom(old) || !to.Installed && to.Vacancies() > 0 {
				return steps, nil
			}
			return steps, errors.New(wait.Why)
		}
		if !routine(step) {
			steps = append(steps, step)
		}
		o = o.After(step)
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
func (o Observation) hasChangedNodesFrom(old state.ClusterState) bool {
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
func (o Observation) After(step Step) Observation {
	o.Members, o.Hosts, o.memberStates = slices.Clone(o.Members), slices.Clone(o.Hosts), nil
	step.predict(&o)
	return o
}

// entry returns the member's entry in the membership, for a prediction to change.
func (o Observation) entry(id api.ID) *state.Member {
	return &o.Members[slices.IndexFunc(o.Members, func(m state.Member) bool { return m.ID == id })]
}

func (o Observation) backInService(host string, change func(*state.Report)) {
	s, _ := o.MemberOn(host)
	o.update(host, func(r *state.Report) {
		r.Member.Serving, r.Member.DrainedFor = !s.Learner, 0
		change(r)
	})
}

// WithFailures returns the observation with the failures that the host reported replaced.
func (o Observation) WithFailures(host string, failures []state.Failure) Observation {
	o.Hosts = slices.Clone(o.Hosts)
	o.update(host, func(r *state.Report) { r.Failures = failures })
	return o
}

// update changes a copy of the host's report, so that the observation it came from stays as it was.
func (o Observation) update(host string, change func(*state.Report)) {
	for i, h := range o.Hosts {
		if h.Name == host && h.Report != nil {
			r := *h.Report
			if r.Member != nil {
				r.Member = new(*r.Member)
			}
			change(&r)
			o.Hosts[i].Report = &r
		}
	}
}

func (o Observation) unusedID() api.ID {
	for id := api.ID(1); ; id++ {
		_, taken := o.MemberByID(id)
		_, remembered := o.State.Differences.Of(id)
		if !taken && !remembered && !slices.ContainsFunc(o.Hosts, func(h Host) bool { return h.Report != nil && h.Report.MemberID == id }) {
			return id
		}
	}
}
