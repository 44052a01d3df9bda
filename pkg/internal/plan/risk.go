package plan

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/quorum"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// drainMargin is how much of a drain must remain for a removal to complete before the drain expires.
const drainMargin = 3 * time.Second

// CountVoters counts voters, and how many of them are healthy.
type voterCount struct{ voters, healthy int }

// spare is how many more failures can be survived. Below zero, quorum is lost.
func (t voterCount) spare() int { return t.healthy - quorum.Majority(t.voters) }

func (t voterCount) with(s view.MemberState, sign int) voterCount {
	t.voters += sign
	if s.Healthy {
		t.healthy += sign
	}
	return t
}

func (t voterCount) String() string {
	return fmt.Sprintf("%d healthy of %d voters", t.healthy, t.voters)
}

func CountVoters(o view.Observation) voterCount {
	var t voterCount
	for _, s := range o.Voters() {
		t = t.with(s, +1)
	}
	return t
}

// Risk is the one quorum check. It says why a step is unsafe now, or returns nil.
func Risk(o view.Observation, step Step) error {
	if !o.Quorum {
		return errors.New("there is no quorum")
	}
	return step.risk(o)
}

// RiskOfUpdatingState requires a majority. A minority may lack the newest cluster state, and its update would overwrite that state.
func RiskOfUpdatingState(o view.Observation) error {
	if t := CountVoters(o); /* guard: majority-answers */ t.spare() < 0 {
		return fmt.Errorf("the config can change only when a majority of the voters answers (%s)", t)
	}
	return nil
}

// riskOfAdding mirrors etcd's own check, so that the reason can be given and a dead voter removed first.
func riskOfAdding(o view.Observation, host string, address netip.Addr) error {
	if s, taken := o.FindMember(func(s view.MemberState) bool { return address.IsValid() && s.Address == address }); taken {
		return fmt.Errorf("%s can join at %s only once the member of %s is no longer there", host, address, s.Name)
	}
	if t := CountVoters(o); t.voters > 1 && t.healthy < quorum.Majority(t.voters+1) {
		return fmt.Errorf("etcd lets %s join only when more voters are healthy than now (%s)", host, t)
	}
	return view.RiskInDispute(o)
}

func riskOfPromoting(o view.Observation, target Target) error {
	s, _ := o.MemberByID(target.ID)
	after := CountVoters(o).with(s, +1)
	ready := o.Count(func(s view.MemberState) bool {
		return s.Learner && s.Healthy && o.State.Wants(s.Name) && !s.Terminating() && (!o.Cordoned(s) || RejoinsCordoned(o, s))
	})
	switch {
	case /* guard: promote-healthy */ !s.Healthy:
		return errors.New(o.Describe(s.Host))
	case o.Outvoted(s):
		return errors.New(o.Describe(s.Host))
	case o.Disputed(s) && o.InDispute():
		return view.RiskInDispute(o)
	case s.Terminating():
		return fmt.Errorf("%s is shutting down, and is promoted only once it is back", s.Name)
	case riskOfPromotingCordoned(o, s) != nil:
		return riskOfPromotingCordoned(o, s)
	case /* guard: promote-majority */ after.spare() < 0:
		return fmt.Errorf("promoting %s would leave %s, which is no majority", s.Name, after)
	case /* guard: not-two-voters */ after.voters == 2 && ready < 2 && o.State.Config.NodeCount() > 1:
		return fmt.Errorf("promoting %s alone would make two voters, where either failure loses quorum", s.Name)
	}
	if /* guard: second-voter */ o.State.Provisional {
		return errProvisional
	}
	return riskOfLosingState(o, s, +1)
}

// errProvisional holds the second voter back until the cluster state says that the cluster will not yield any more.
var errProvisional = errors.New("the cluster is still provisional")

// riskOfLosingState prevents a confirmed cluster state from being lost when a voter is added (sign +1) or removed (-1). etcd
// protects only its own log. A majority of the new voters must have the state: if half lacked it, they could remove the rest.
func riskOfLosingState(o view.Observation, changed view.MemberState, sign int) error {
	lacking := o.MembersWhere(func(s view.MemberState) bool {
		votes := !s.Learner
		if s.ID == changed.ID {
			votes = sign > 0
		}
		return votes && (s.Host.Report == nil || o.State.Newer(s.Host.Report.State))
	})
	if voters := CountVoters(o).voters + sign; /* guard: state-majority */ voters-len(lacking) < quorum.Majority(voters) {
		return fmt.Errorf("waiting to change the membership: too few voters have the latest config (%s)", view.DescribeLacking(o, lacking))
	}
	return nil
}

func riskOfRemoving(o view.Observation, target Target) error {
	s, _ := o.MemberByID(target.ID)
	switch {
	case o.Outvoted(s) && !o.In(s.Host, state.NoData):
		return RiskOfReplacing(o, s)
	case o.Disputed(s) && o.InDispute() && s.Healthy:
		return view.RiskInDispute(o)
	case s.Learner:
		return nil
	}
	before := CountVoters(o)
	after := before.with(s, -1)
	// Fault tolerance may drop only if the config asks for a smaller cluster and all of its nodes serve.
	shrinking := o.NodesServing() && !o.State.Wants(s.Name)
	switch {
	case /* guard: remove-majority */ after.spare() < 0:
		return fmt.Errorf("removing %s would leave %s, which is no majority", s.Name, after)
	case /* guard: remove-margin */ after.spare() < before.spare() && !shrinking:
		return fmt.Errorf("removing %s would leave %s, which survive fewer failures", s.Name, after)
	case /* guard: stop-unhealthy */ !s.Healthy && s.ID != o.Leader:
		return riskOfLosingState(o, s, -1)
	}
	return cmp.Or(riskOfStopping(o, s), riskOfLosingState(o, s, -1))
}

// riskOfInterrupting checks a maintenance task. A single voter has nobody to hand over to, so it pauses service instead.
func riskOfInterrupting(o view.Observation, target Target) error {
	s, _ := o.MemberByID(target.ID)
	if !s.Healthy {
		return errors.New(o.Describe(s.Host))
	}
	if risk := riskOfPausing(o, s); risk != nil || /* guard: drained-for-task */ o.IsOnlyVoter(s) {
		return risk
	}
	return riskOfStopping(o, s)
}

// riskOfPausing returns why a maintenance task on the member would be unsafe even after the member has been drained.
func riskOfPausing(o view.Observation, s view.MemberState) error {
	// The comparison that lifts the alarm needs every member that there is.
	if o.Alarmed(state.Corrupt) {
		return fmt.Errorf("%s cannot be taken out of service during a CORRUPT alarm", s.Name)
	}
	if risk := cmp.Or(view.RiskInDispute(o), riskToCordon(o, s.Name)); risk != nil {
		return risk
	}
	for _, other := range o.MembersWhere(o.MustWaitFor) {
		switch {
		// A slow or hung backup store must not keep the cluster read-only, so clearing NOSPACE may abort the snapshot.
		case /* guard: snapshot-running */ other.StreamsSnapshot() && !o.Alarmed(state.NoSpace):
			return fmt.Errorf("a snapshot is being read from %s", other.Name)
		case other.ID != s.ID && ( /* guard: learner-busy */ other.Busy() || /* guard: learner-healthy */ !other.Healthy):
			return fmt.Errorf("%s cannot be taken out of service while %s", s.Name, o.Describe(other.Host))
		}
	}
	switch {
	case pauseOf(o, s) != NoVoterToSpare:
	case !o.Alarmed(state.NoSpace):
		return fmt.Errorf("%s cannot be taken out of service: with %s, that would lose quorum", s.Name, CountVoters(o))
	case /* guard: consent */ !o.State.MayPause:
		return fmt.Errorf(`%s cannot be taken out of service: with %s, that would lose quorum; accept a pause with "etcdpivot defrag --yes", or with --yes on an apply that raises storage.quota`, s.Name, CountVoters(o))
	}
	return nil
}

// riskOfStopping returns nil once a live member has given up leadership and been drained.
func riskOfStopping(o view.Observation, s view.MemberState) error {
	switch {
	case s.ID == o.Leader:
		return fmt.Errorf("%s still leads", s.Name)
	case /* guard: drain-checked */ s.Report.DrainedFor < drainMargin:
		// etcd's client never retries a write, so calls in flight must have finished.
		return fmt.Errorf("%s may still have clients", s.Name)
	}
	// Another voter may have failed since the drain, and still report Serving for a few seconds.
	return riskOfDisrupting(o, targetOf(s))
}

// riskOfDisrupting allows one disruption at a time: every other voter must be in full service.
func riskOfDisrupting(o view.Observation, target Target) error {
	for _, other := range o.Voters() {
		if /* guard: other-voters */ other.ID != target.ID && o.MustWaitFor(other) && !other.InFullService() {
			return fmt.Errorf("%s cannot be taken out of service while %s", target.Host, o.Describe(other.Host))
		}
	}
	if o.State.CordonOf(target.Host) != 0 {
		return nil
	}
	return riskToCordon(o, target.Host)
}

// riskOfRemovingByHand allows fault tolerance to drop, unlike the planner's own removals. This is how an operator
// replaces a member's data, and the node rejoins at once.
func riskOfRemovingByHand(o view.Observation, s view.MemberState) error {
	switch after := CountVoters(o).with(s, -1); {
	case s.Learner:
		return nil
	case after.spare() < 0:
		return fmt.Errorf("removing %s would leave %s, which is no majority", s.Name, after)
	case s.Name == api.BootstrapName && s.Healthy && !o.Outvoted(s):
		return fmt.Errorf(`%s is removed automatically once nothing depends on it; "etcdpivot status" says what that waits for`, s.Name)
	case after.voters == 1 && o.State.Config.NodeCount() > 1:
		return fmt.Errorf("removing %s would leave the data on one voter; wait until the nodes serve", s.Name)
	}
	if other, out := o.FindMember(func(other view.MemberState) bool {
		return other.ID != s.ID && (other.Busy() || other.Drained() || o.Cordoned(other))
	}); out {
		return errors.New(o.Describe(other.Host))
	}
	return riskOfLosingState(o, s, -1)
}
