package plan

import (
	"slices"
	"strings"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// migrationRules replace all others while members may be stock etcd. A stock member cannot be held, drained or
// asked for its state, and the commands that swap members stop them without asking the planner.
var migrationRules = []rule{shareState, finishAdoption}

// finishAdoption waits for the last node's trial, because etcd raises the cluster's version soon after this step.
func finishAdoption(o Observation) []Step {
	if o.State.Migration.Eject {
		ours := o.membersWhere(func(s MemberState) bool { return !o.isStock(s.ID) })
		return waitf(`the cluster is being ejected; run "etcdpivot eject" on %s`, strings.Join(namesOf(ours), ", "))
	}
	var waits []Step
	for _, s := range o.membersWhere(func(s MemberState) bool { return /* guard: trial-passed */ o.hasTurn(s) }) {
		waits = append(waits, waitf("%s is swapping its member; if that command was interrupted, run it again", s.Name)...)
	}
	for _, s := range o.membersWhere(func(s MemberState) bool {
		return /* guard: all-adopted */ !s.Healthy || /* guard: all-adopted */ !s.Serving()
	}) {
		waits = append(waits, Wait{o.describe(s.Host)})
	}
	if len(waits) > 0 {
		return waits
	}
	d := o.State
	d.Migration = nil
	return []Step{UpdateState{"no member is stock etcd", d}}
}

// hasTurn believes any member. The hosts answer at different moments, so the leader's report may be from before a swap that is now in its trial.
func (o Observation) hasTurn(s MemberState) bool {
	return slices.ContainsFunc(o.MemberStates(), func(witness MemberState) bool {
		return witness.Report != nil && witness.Report.Turn == s.Name
	})
}

// isStock reports whether stock etcd runs that member, and is connected to a member that follows the leader.
func (o Observation) isStock(id api.ID) bool {
	return o.State.Migration != nil && slices.ContainsFunc(o.MemberStates(), func(s MemberState) bool {
		return s.Healthy && slices.Contains(s.Report.StockPeers, id)
	})
}

func namesOf(members []MemberState) (names []string) {
	for _, s := range members {
		names = append(names, s.Name)
	}
	return names
}

// acceptMigration is Accept for a change that begins or cancels an ejection, or that comes during a migration.
func (o Observation) acceptMigration(c state.Change, admin bool) (state.ClusterState, error) {
	d := o.State
	out, anyOut := o.findMember(func(s MemberState) bool { return !s.Healthy || !s.Serving() || s.busy() })
	switch {
	case c.EjectTo == "" && !c.CancelEject:
		return d, fail.Unsafe.Errorf("nothing can be changed during an adoption or an ejection; finish it first (%s)", Next(o))
	case !admin:
		return d, fail.Denied.Errorf("an ejection takes the admin bundle; point --assets at it")
	case anyOut:
		return d, fail.Unsafe.Errorf("every member must run etcdpivot and serve, but %s", o.describe(out.Host))
	case c.CancelEject && d.Migration == nil:
		return d, nil
	case c.CancelEject:
		// What is left is an adoption with nothing to take over. It waits for a node that is in the middle of its swap.
		d.Migration = &state.Migration{Etcd: d.Migration.Etcd, Members: d.Migration.Members}
		return d, nil
	case d.Migration != nil && d.Migration.Eject && d.Migration.Etcd == c.EjectTo:
		// The ejection must go on without a node that has died since it began.
		return d, nil
	case len(o.membershipChanges()) > 0:
		return d, fail.Unsafe.Errorf("the membership is changing (%s); wait until that is done", strings.Join(o.membershipChanges(), "; "))
	case o.inDispute():
		return d, fail.Unsafe.Wrap(o.riskInDispute())
	case d.Rotation != nil:
		return d, fail.Unsafe.Errorf(`the root is being replaced; run "etcdpivot certs rotate --root --finish" first`)
	case len(o.store().Alarms) > 0:
		return d, fail.Unsafe.Errorf(`the alarm %s is active; "etcdpivot status" says how to lift it`, o.store().Alarms[0].Kind)
	}
	// The members of an ejection that only changes its version, or of an adoption that has not ended, may be stock etcd already.
	if risk := o.riskOfReviving(); risk != nil && d.Migration == nil {
		return d, fail.Unsafe.Wrap(risk)
	}
	d.Migration = &state.Migration{Eject: true, Etcd: c.EjectTo}
	for _, s := range o.MemberStates() {
		if volume := d.Config.VolumeOf(s.Name).Type; volume != api.VolumeHostPath {
			return d, fail.Unsafe.Errorf("the data of %s would go with its pod's %s volume; first replace the node by one with HostPath", s.Name, volume)
		}
		// No rule would tell etcd of the move, and the stock member would be refused at its new address.
		if n, _ := d.Config.Node(s.Name); n.Address.IsValid() && n.Address != s.Address {
			return d, fail.Unsafe.Errorf("%s is moving to %s; wait until that is done", s.Name, n.Address)
		}
		d.Migration.Members = append(d.Migration.Members, s.Member)
	}
	return d, fail.Unsafe.Wrap(o.Risk(UpdateState{To: d}))
}

// Peer is a member as a client sees it, whichever program runs it.
type Peer struct {
	Name    string
	Learner bool
	// Problem says why it does not answer a linearizable read.
	Problem string
}

// RiskOfSwapping is the quorum check of install and eject, which must work while no agent leads.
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
	for _, p := range peers {
		if p.Name != host && /* guard: swap-others */ p.Problem != "" {
			return fail.Unsafe.Errorf("%s is not healthy (%s), and stopping a second member could lose the quorum; bring it back first", p.Name, p.Problem)
		}
	}
	return nil
}
