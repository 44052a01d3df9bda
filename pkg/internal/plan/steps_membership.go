package plan

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// AddLearner adds a member that does not vote.
type AddLearner struct {
	Host    string
	Address netip.Addr
}

func (s AddLearner) String() string                { return "add " + s.Host + " as a learner" }
func (AddLearner) Kind() string                    { return "AddLearner" }
func (s AddLearner) risk(o view.Observation) error { return riskOfAdding(o, s.Host, s.Address) }
func (s AddLearner) predict(o *view.Observation) {
	o.Members = append(o.Members, state.Member{ID: unusedID(*o), Address: s.Address, Learner: true})
}

// Join starts a learner that was just added on its empty host.
type Join struct{ Target }

func (s Join) String() string            { return "start the member on " + s.Host }
func (Join) Kind() string                { return "Join" }
func (Join) risk(view.Observation) error { return nil }
func (s Join) predict(o *view.Observation) {
	entryOf(*o, s.ID).Name = s.Host
	o.Update(s.Host, func(r *state.Report) {
		r.Phase, r.MemberID = state.Running, s.ID
		r.Member = &state.MemberReport{ID: s.ID, Term: o.Term, Leader: o.Leader, Fresh: true, Uptime: EtcdSettleTime}
	})
}

// Promote makes a learner a voter.
type Promote struct{ Target }

func (s Promote) String() string                { return "promote " + s.Host }
func (Promote) Kind() string                    { return "Promote" }
func (s Promote) risk(o view.Observation) error { return riskOfPromoting(o, s.Target) }
func (s Promote) predict(o *view.Observation) {
	entryOf(*o, s.ID).Learner = false
	o.Update(s.Host, func(r *state.Report) { r.Member.Serving = true })
}

// Readdress updates a member's peer address in etcd's membership.
type Readdress struct {
	Target
	Address netip.Addr
}

func (s Readdress) String() string              { return fmt.Sprintf("move %s to %s", s.Host, s.Address) }
func (Readdress) Kind() string                  { return "Readdress" }
func (Readdress) risk(view.Observation) error   { return nil }
func (s Readdress) predict(o *view.Observation) { entryOf(*o, s.ID).Address = s.Address }

// MoveLeader holds writes on every member, and hands leadership to the target.
type MoveLeader struct{ Target }

func (s MoveLeader) String() string { return "hand leadership to " + s.Host }
func (MoveLeader) Kind() string     { return "MoveLeader" }
func (MoveLeader) risk(o view.Observation) error {
	leader, _ := o.MemberByID(o.Leader)
	if o.Outvoted(leader) {
		// A transfer risks no quorum, and must not wait for a member that is down.
		return nil
	}
	return riskOfDisrupting(o, targetOf(leader))
}
func (s MoveLeader) predict(o *view.Observation) { o.Leader = s.ID }

// Drain sends a member's clients elsewhere, for a limited time.
type Drain struct{ Target }

func (s Drain) String() string                { return "drain " + s.Host }
func (Drain) Kind() string                    { return "Drain" }
func (s Drain) risk(o view.Observation) error { return riskOfDisrupting(o, s.Target) }
func (s Drain) predict(o *view.Observation) {
	o.Update(s.Host, func(r *state.Report) { r.Member.Serving, r.Member.DrainedFor = false, time.Hour })
}

// Remove takes a member out of the membership.
type Remove struct {
	Target
	Why string
}

func (s Remove) String() string                { return "remove " + s.Host + ", " + s.Why }
func (Remove) Kind() string                    { return "Remove" }
func (s Remove) risk(o view.Observation) error { return riskOfRemoving(o, s.Target) }
func (s Remove) predict(o *view.Observation) {
	o.Members = slices.DeleteFunc(o.Members, func(m state.Member) bool { return m.ID == s.ID })
	o.Update(s.Host, func(r *state.Report) {
		if r.Member, r.Phase = nil, state.Retired; o.State.Keeps(s.Host) {
			r.Phase = state.NoData
		}
	})
}
