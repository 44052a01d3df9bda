package plan

import (
	"errors"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// EtcdSettleTime is how long etcd wants voters connected before it changes the membership again.
const EtcdSettleTime = 5 * time.Second

// joiners lists the nodes that could be added now, and after them the standby.
func (o Observation) joiners() []Host {
	var hosts []Host
	nodes := o.State.Config.Nodes
	if standby, waits := o.State.Standby(); waits {
		nodes = append(slices.Clip(nodes), api.Node{Name: standby.Name})
	}
	for _, n := range nodes {
		h := o.Host(n.Name)
		// Behind a broken link a learner could never catch up, and would slow every other join.
		if _, member := o.MemberOn(n.Name); !member && o.in(h, state.NoData) && h.BrokenLink == "" && o.tooOld(h) == nil {
			hosts = append(hosts, h)
		}
	}
	return hosts
}

// addLearners adds every waiting node before any is promoted, because etcd lets a single voter add members without a delay.
func addLearners(o Observation) []Step {
	var steps []Step
	for _, h := range o.joiners() {
		steps = append(steps, AddLearner{Host: h.Name, Address: h.Address})
	}
	return steps
}

// unclaimed reports whether the member is a learner that no host has run. Only such a member may start on an empty
// directory: any other has acknowledged raft entries or votes that the directory lacks.
func (o Observation) unclaimed(s MemberState) bool {
	return /* guard: new-learner */ !s.started && o.in(s.Host, state.NoData) && /* guard: new-member-id */ s.Host.Report.MemberID != s.ID && s.Host.Address == s.Address
}

func startLearners(o Observation) []Step {
	var steps []Step
	for _, s := range o.membersWhere(o.unclaimed) {
		if o.State.Keeps(s.Name) {
			steps = append(steps, Join{s.target()})
		}
	}
	return steps
}

func promoteLearners(o Observation) []Step {
	var steps []Step
	for _, s := range o.membersWhere(func(s MemberState) bool { return s.Learner && o.State.Wants(s.Name) }) {
		// Once there is a second voter, etcd refuses to add members until the connections have settled. Waiting that
		// long for a late node therefore delays nothing, and may let it be added without that wait.
		if len(o.Voters()) == 1 && (!o.allNodesAdded() || o.State.Vacancies() > 0) && s.Healthy && s.Report.Uptime < EtcdSettleTime {
			continue
		}
		if d := o.State; errors.Is(o.riskOfPromoting(s.target()), errProvisional) {
			d.Provisional = false
			return []Step{UpdateState{"the cluster is getting a second voter, and yields to no other", d}}
		}
		steps = append(steps, Promote{s.target()})
	}
	return steps
}

func (o Observation) allNodesAdded() bool {
	return o.count(func(s MemberState) bool { return o.State.Wants(s.Name) }) == len(o.State.Config.Nodes)
}

// awaitNodes only reports why each node is not serving yet.
func awaitNodes(o Observation) []Step {
	var steps []Step
	for _, n := range o.State.Config.Nodes {
		if s, _ := o.MemberOn(n.Name); !s.Serving() {
			steps = append(steps, Wait{o.describe(o.Host(n.Name))})
		} else if o.unnamed(s) {
			steps = append(steps, Wait{"etcd has yet to list " + n.Name + " by its name"})
		}
	}
	if o.State.Vacancies() > 0 {
		steps = append(steps, Wait{o.describeVacancies()})
	}
	return steps
}

// unnamed reports whether etcd lists the member without a name. That can last 7 s past its promotion if raft drops its first proposal.
func (o Observation) unnamed(s MemberState) bool {
	return slices.ContainsFunc(o.Members, func(m state.Member) bool { return m.ID == s.ID && m.Name == "" })
}
