package plan

import (
	"slices"
	"strings"

	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/quorum"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
)

// migrationRules replace all others while members may be stock etcd. A stock member cannot be held, drained or
// asked for its state, and the commands that swap members stop them without asking the planner.
var migrationRules = []rule{shareState, finishAdoption}

// finishAdoption waits for the last node's trial, because etcd raises the cluster's version soon after this step.
func finishAdoption(o view.Observation) []Step {
	if o.State.Migration.Eject {
		ours := o.MembersWhere(func(s view.MemberState) bool { return !o.IsStock(s.ID) })
		return waitFor(problem.Ejecting.New("the cluster is being ejected").With(strings.Join(view.NamesOf(ours), ", ")))
	}
	var waits []Step
	for _, s := range o.MembersWhere(func(s view.MemberState) bool { return /* guard: trial-passed */ hasTurn(o, s) }) {
		waits = append(waits, waitf("%s is swapping its member; if that command was interrupted, run it again", s.Name)...)
	}
	for _, s := range o.MembersWhere(func(s view.MemberState) bool {
		return /* guard: all-adopted */ !s.Healthy || /* guard: all-adopted */ !s.Serving()
	}) {
		waits = append(waits, Wait{o.Diagnose(s.Host)})
	}
	if len(waits) > 0 {
		return waits
	}
	d := o.State
	d.Migration = nil
	return []Step{UpdateState{"no member is stock etcd", d}}
}

// hasTurn believes any member. The hosts answer at different moments, so the leader's report may be from before a swap that is now in its trial.
func hasTurn(o view.Observation, s view.MemberState) bool {
	return slices.ContainsFunc(o.MemberStates(), func(witness view.MemberState) bool {
		return witness.Report != nil && witness.Report.Turn == s.Name
	})
}

// Peer is a member as a client sees it, whichever program runs it.
type Peer struct {
	Name    string
	Learner bool
	// Problem says why it does not answer a linearizable read.
	Problem string
}

// RiskOfSwapping is the check of an adoption and an ejection, which must work while no agent leads.
// It says why the host must not stop its member now. Turn is the value of state.TurnKey.
func RiskOfSwapping(host, turn string, peers []Peer) error {
	for _, p := range peers {
		switch {
		case p.Name == host:
		case /* guard: swap-turn */ p.Name == turn:
			return fail.NotYet.Errorf("%s has the turn; if its command was interrupted, run it again there", turn)
		case p.Learner:
			return fail.Unsafe.Errorf("%s is a learner; promote it or remove it first", p.Name)
		}
	}
	var voters quorum.Voters
	for i, p := range peers {
		voters = voters.Adding(quorum.Voter{ID: uint64(i + 1), Disrupted: /* guard: swap-others */ p.Problem != ""})
	}
	own := slices.IndexFunc(peers, func(p Peer) bool { return p.Name == host })
	if id, found := voters.Blocker(uint64(own + 1)); found {
		p := peers[id-1]
		return fail.Unsafe.Errorf("%s is not healthy (%s), and stopping a second member could lose the quorum; bring it back first", p.Name, p.Problem)
	}
	return nil
}
