package plan

import (
	"errors"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// EtcdSettleTime is how long etcd wants voters connected before it changes the membership again.
const EtcdSettleTime = 5 * time.Second

// joiners lists the nodes that could be added now, and after them the standby.
func joiners(o view.Observation) []view.Host {
	var hosts []view.Host
	nodes := o.State.Config.Nodes
	if standby, waits := o.State.Standby(); waits {
		nodes = append(slices.Clip(nodes), api.Node{Name: standby.Name})
	}
	for _, n := range nodes {
		h := o.Host(n.Name)
		// Behind a broken link a learner could never catch up, and would slow every other join.
		if _, member := o.MemberOn(n.Name); !member && o.In(h, state.NoData) && h.BrokenLink == nil && o.TooOld(h) == nil {
			hosts = append(hosts, h)
		}
	}
	return hosts
}

// addLearners adds every waiting node before any is promoted, because etcd lets a single voter add members without a delay.
func addLearners(o view.Observation) []Step {
	var steps []Step
	for _, h := range joiners(o) {
		steps = append(steps, AddLearner{Host: h.Name, Address: h.Address})
	}
	return steps
}

// unclaimed reports whether the member is a learner that no host has run. Only such a member may start on an empty
// directory: any other has acknowledged raft entries or votes that the directory lacks.
func unclaimed(o view.Observation, s view.MemberState) bool {
	return /* guard: new-learner */ !s.Started && o.In(s.Host, state.NoData) && /* guard: new-member-id */ s.Host.Report.MemberID != s.ID && s.Host.Address == s.Address
}

func startLearners(o view.Observation) []Step {
	var steps []Step
	for _, s := range o.MembersWhere(func(s view.MemberState) bool { return unclaimed(o, s) }) {
		if o.State.Keeps(s.Name) {
			steps = append(steps, Join{targetOf(s)})
		}
	}
	return steps
}

func promoteLearners(o view.Observation) []Step {
	var steps []Step
	for _, s := range o.MembersWhere(func(s view.MemberState) bool { return s.Learner && o.State.Wants(s.Name) }) {
		// Once there is a second voter, etcd refuses to add members until the connections have settled. Waiting that
		// long for a late node therefore delays nothing, and may let it be added without that wait.
		if len(o.Voters()) == 1 && (!allNodesAdded(o) || o.State.Vacancies() > 0) && s.Healthy && s.Report.Uptime < EtcdSettleTime {
			continue
		}
		if d := o.State; errors.Is(riskOfPromoting(o, targetOf(s)), errProvisional) {
			d.Provisional = false
			return []Step{UpdateState{"the cluster is getting a second voter, and yields to no other", d}}
		}
		steps = append(steps, Promote{targetOf(s)})
	}
	return steps
}

func allNodesAdded(o view.Observation) bool {
	return o.Count(func(s view.MemberState) bool { return o.State.Wants(s.Name) }) == len(o.State.Config.Nodes)
}

// AwaitNodes only reports why each node is not serving yet.
func AwaitNodes(o view.Observation) []Step {
	var steps []Step
	for _, n := range o.State.Config.Nodes {
		if s, _ := o.MemberOn(n.Name); !s.Serving() {
			steps = append(steps, Wait{o.Diagnose(o.Host(n.Name))})
		} else if unnamed(o, s) {
			steps = append(steps, Wait{errors.New("etcd has yet to list " + n.Name + " by its name")})
		}
	}
	if o.State.Vacancies() > 0 {
		steps = append(steps, Wait{view.VacancyProblem(o)})
	}
	return steps
}

// unnamed reports whether etcd lists the member without a name. That can last 7 s past its promotion if raft drops its first proposal.
func unnamed(o view.Observation, s view.MemberState) bool {
	return slices.ContainsFunc(o.Members, func(m state.Member) bool { return m.ID == s.ID && m.Name == "" })
}
