package plan

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// drainMargin is how much of a drain must remain for a removal to complete before the drain expires.
const drainMargin = 3 * time.Second

// voterCount counts voters, and how many of them are healthy.
type voterCount struct{ voters, healthy int }

// Majority is the quorum of that many voters.
func Majority(voters int) int { return voters/2 + 1 }

// spare is how many more failures can be survived. Below zero, quorum is lost.
func (t voterCount) spare() int { return t.healthy - Majority(t.voters) }

func (t voterCount) with(s MemberState, sign int) voterCount {
	t.voters += sign
	if s.Healthy {
		t.healthy += sign
	}
	return t
}

func (t voterCount) String() string {
	return fmt.Sprintf("%d healthy of %d voters", t.healthy, t.voters)
}

func (o Observation) voterCount() voterCount {
	var t voterCount
	for _, s := range o.Voters() {
		t = t.with(s, +1)
	}
	return t
}

// Risk is the one quorum check. It says why a step is unsafe now, or returns nil.
func (o Observation) Risk(step Step) error {
	if !o.Quorum {
		return errors.New("there is no quorum")
	}
	return step.risk(o)
}

// riskOfUpdatingState requires a majority. A minority may lack the newest cluster state, and its update would overwrite that state.
func (o Observation) riskOfUpdatingState() error {
	if t := o.voterCount(); /* guard: majority-answers */ t.spare() < 0 {
		return fmt.Errorf("the config can change only when a majority of the voters answers (%s)", t)
	}
	return nil
}

// riskOfAdding mirrors etcd's own check, so that the reason can be given and a dead voter removed first.
func (o Observation) riskOfAdding(host string, address netip.Addr) error {
	if s, taken := o.findMember(func(s MemberState) bool { return address.IsValid() && s.Address == address }); taken {
		return fmt.Errorf("%s can join at %s only once the member of %s is no longer there", host, address, s.Name)
	}
	if t := o.voterCount(); t.voters > 1 && t.healthy < Majority(t.voters+1) {
		return fmt.Errorf("etcd lets %s join only when more voters are healthy than now (%s)", host, t)
	}
	return o.riskInDispute()
}

func (o Observation) riskOfPromoting(target Target) error {
	s, _ := o.MemberByID(target.ID)
	after := o.voterCount().with(s, +1)
	ready := o.count(func(s MemberState) bool {
		return s.Learner && s.Healthy && o.State.Wants(s.Name) && !s.terminating() && (!o.cordoned(s) || o.rejoinsCordoned(s))
	})
	switch {
	case /* guard: promote-healthy */ !s.Healthy:
		return errors.New(o.describe(s.Host))
	case o.outvoted(s):
		return errors.New(o.describe(s.Host))
	case o.disputed(s) && o.inDispute():
		return o.riskInDispute()
	case s.terminating():
		return fmt.Errorf("%s is shutting down, and is promoted only once it is back", s.Name)
	case o.riskOfPromotingCordoned(s) != nil:
		return o.riskOfPromotingCordoned(s)
	case /* guard: promote-majority */ after.spare() < 0:
		return fmt.Errorf("promoting %s would leave %s, which is no majority", s.Name, after)
	case /* guard: not-two-voters */ after.voters == 2 && ready < 2 && o.State.Config.NodeCount() > 1:
		return fmt.Errorf("promoting %s alone would make two voters, where either failure loses quorum", s.Name)
	}
	if /* guard: second-voter */ o.State.Provisional {
		return errProvisional
	}
	return o.riskOfLosingState(s, +1)
}

// errProvisional holds the second voter back until the cluster state says that the cluster will not yield any more.
var errProvisional = errors.New("the cluster is still provisional")

// riskOfLosingState prevents a confirmed cluster state from being lost when a voter is added (sign +1) or removed (-1). etcd
// protects only its own log. A majority of the new voters must have the state: if half lacked it, they could remove the rest.
func (o Observation) riskOfLosingState(changed MemberState, sign int) error {
	lacking := o.membersWhere(func(s MemberState) bool {
		votes := !s.Learner
		if s.ID == changed.ID {
			votes = sign > 0
		}
		return votes && (s.Host.Report == nil || o.State.Newer(s.Host.Report.State))
	})
	if voters := o.voterCount().voters + sign; /* guard: state-majority */ voters-len(lacking) < Majority(voters) {
		return fmt.Errorf("waiting to change the membership: too few voters have the latest config (%s)", o.describeLacking(lacking))
	}
	return nil
}

func (o Observation) riskOfRemoving(target Target) error {
	s, _ := o.MemberByID(target.ID)
	switch {
	case o.outvoted(s) && !o.in(s.Host, state.NoData):
		return o.riskOfReplacing(s)
	case o.disputed(s) && o.inDispute() && s.Healthy:
		return o.riskInDispute()
	case s.Learner:
		return nil
	}
	before := o.voterCount()
	after := before.with(s, -1)
	// Fault tolerance may drop only if the config asks for a smaller cluster and all of its nodes serve.
	shrinking := o.nodesServing() && !o.State.Wants(s.Name)
	switch {
	case /* guard: remove-majority */ after.spare() < 0:
		return fmt.Errorf("removing %s would leave %s, which is no majority", s.Name, after)
	case /* guard: remove-margin */ after.spare() < before.spare() && !shrinking:
		return fmt.Errorf("removing %s would leave %s, which survive fewer failures", s.Name, after)
	case /* guard: stop-unhealthy */ !s.Healthy && s.ID != o.Leader:
		return o.riskOfLosingState(s, -1)
	}
	return cmp.Or(o.riskOfStopping(s), o.riskOfLosingState(s, -1))
}

// riskOfInterrupting checks a maintenance task. A single voter has nobody to hand over to, so it pauses service instead.
func (o Observation) riskOfInterrupting(target Target) error {
	s, _ := o.MemberByID(target.ID)
	if !s.Healthy {
		return errors.New(o.describe(s.Host))
	}
	if risk := o.riskOfPausing(s); risk != nil || /* guard: drained-for-task */ o.isOnlyVoter(s) {
		return risk
	}
	return o.riskOfStopping(s)
}

// riskOfPausing returns why a maintenance task on the member would be unsafe even after the member has been drained.
func (o Observation) riskOfPausing(s MemberState) error {
	// The comparison that lifts the alarm needs every member that there is.
	if o.alarmed(state.Corrupt) {
		return fmt.Errorf("%s cannot be taken out of service during a CORRUPT alarm", s.Name)
	}
	if risk := cmp.Or(o.riskInDispute(), o.riskToCordon(s.Name)); risk != nil {
		return risk
	}
	for _, other := range o.membersWhere(o.mustWaitFor) {
		switch {
		// A slow or hung backup store must not keep the cluster read-only, so clearing NOSPACE may abort the snapshot.
		case /* guard: snapshot-running */ other.streamsSnapshot() && !o.alarmed(state.NoSpace):
			return fmt.Errorf("a snapshot is being read from %s", other.Name)
		case other.ID != s.ID && ( /* guard: learner-busy */ other.busy() || /* guard: learner-healthy */ !other.Healthy):
			return fmt.Errorf("%s cannot be taken out of service while %s", s.Name, o.describe(other.Host))
		}
	}
	switch {
	case o.pause(s) != NoVoterToSpare:
	case !o.alarmed(state.NoSpace):
		return fmt.Errorf("%s cannot be taken out of service: with %s, that would lose quorum", s.Name, o.voterCount())
	case /* guard: consent */ !o.State.MayPause:
		return fmt.Errorf(`%s cannot be taken out of service: with %s, that would lose quorum; accept a pause with "etcdpivot defrag --yes", or with --yes on an apply that raises storage.quota`, s.Name, o.voterCount())
	}
	return nil
}

// riskOfStopping returns nil once a live member has given up leadership and been drained.
func (o Observation) riskOfStopping(s MemberState) error {
	switch {
	case s.ID == o.Leader:
		return fmt.Errorf("%s still leads", s.Name)
	case /* guard: drain-checked */ s.Report.DrainedFor < drainMargin:
		// etcd's client never retries a write, so calls in flight must have finished.
		return fmt.Errorf("%s may still have clients", s.Name)
	}
	// Another voter may have failed since the drain, and still report Serving for a few seconds.
	return o.riskOfDisrupting(s.target())
}

// riskOfDisrupting allows one disruption at a time: every other voter must be in full service.
func (o Observation) riskOfDisrupting(target Target) error {
	for _, other := range o.Voters() {
		if /* guard: other-voters */ other.ID != target.ID && o.mustWaitFor(other) && !other.inFullService() {
			return fmt.Errorf("%s cannot be taken out of service while %s", target.Host, o.describe(other.Host))
		}
	}
	if o.State.CordonOf(target.Host) != 0 {
		return nil
	}
	return o.riskToCordon(target.Host)
}

// riskOfRemovingByHand allows fault tolerance to drop, unlike the planner's own removals. This is how an operator
// replaces a member's data, and the node rejoins at once.
func (o Observation) riskOfRemovingByHand(s MemberState) error {
	switch after := o.voterCount().with(s, -1); {
	case s.Learner:
		return nil
	case after.spare() < 0:
		return fmt.Errorf("removing %s would leave %s, which is no majority", s.Name, after)
	case s.Name == api.BootstrapName && s.Healthy && !o.outvoted(s):
		return fmt.Errorf(`%s is removed automatically once nothing depends on it; "etcdpivot status" says what that waits for`, s.Name)
	case after.voters == 1 && o.State.Config.NodeCount() > 1:
		return fmt.Errorf("removing %s would leave the data on one voter; wait until the nodes serve", s.Name)
	}
	if other, out := o.findMember(func(other MemberState) bool {
		return other.ID != s.ID && (other.busy() || other.drained() || o.cordoned(other))
	}); out {
		return errors.New(o.describe(other.Host))
	}
	return o.riskOfLosingState(s, -1)
}
