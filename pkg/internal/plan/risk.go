package plan

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/quorum"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// drainMargin is how much of a drain must remain for a removal to complete before the drain expires.
const drainMargin = 3 * time.Second

// Risk is the check that every step must pass. It says why a step is unsafe now, or returns nil.
func Risk(o view.Observation, step Step) error {
	if !o.Quorum {
		return errors.New("there is no quorum")
	}
	return step.risk(o)
}

// RiskOfUpdatingState requires a majority. A minority may lack the newest cluster state, and its update would overwrite that state.
func RiskOfUpdatingState(o view.Observation) error {
	if t := view.Votes(o); /* guard: majority-answers */ !t.Holds() {
		return fmt.Errorf("the config can change only when a majority of the voters answers (%s)", t)
	}
	return nil
}

// riskOfAdding mirrors etcd's own check, so that the reason can be given and a dead voter removed first.
func riskOfAdding(o view.Observation, host string, address netip.Addr) error {
	if s, taken := o.FindMember(func(s view.MemberState) bool { return address.IsValid() && s.Address == address }); taken {
		return fmt.Errorf("%s can join at %s only once the member of %s is no longer there", host, address, s.Name)
	}
	if t := view.Votes(o); len(t) > 1 && !t.Adding(quorum.Voter{}).Holds() {
		return fmt.Errorf("etcd lets %s join only when more voters are healthy than now (%s)", host, t)
	}
	return view.RiskInDispute(o)
}

func riskOfPromoting(o view.Observation, target Target) error {
	s, _ := o.MemberByID(target.ID)
	after := view.Votes(o).Adding(quorum.Voter{ID: uint64(s.ID), Up: s.Healthy})
	ready := o.Count(func(s view.MemberState) bool {
		return s.Learner && s.Healthy && o.State.Wants(s.Name) && !s.Terminating() && (!o.Cordoned(s) || RejoinsCordoned(o, s))
	})
	switch {
	case /* guard: promote-healthy */ !s.Healthy:
		return o.Diagnose(s.Host)
	case o.Outvoted(s):
		return o.Diagnose(s.Host)
	case o.Disputed(s) && o.InDispute():
		return view.RiskInDispute(o)
	case s.Terminating():
		return fmt.Errorf("%s is shutting down, and is promoted only once it is back", s.Name)
	case riskOfPromotingCordoned(o, s) != nil:
		return riskOfPromotingCordoned(o, s)
	case /* guard: promote-majority */ !after.Holds():
		return fmt.Errorf("promoting %s would leave %s, which is no majority", s.Name, after)
	case /* guard: not-two-voters */ len(after) == 2 && ready < 2 && o.State.Config.NodeCount() > 1:
		return fmt.Errorf("promoting %s alone would make two voters, where either failure loses quorum", s.Name)
	}
	if /* guard: second-voter */ o.State.Provisional {
		return errProvisional
	}
	return riskOfLosingState(o, append(o.Voters(), s))
}

// errProvisional holds the second voter back until the cluster state says that the cluster will not yield any more.
var errProvisional = errors.New("the cluster is still provisional")

// riskOfLosingState prevents a confirmed cluster state from being lost when the voters become these. etcd protects only
// its own log. A majority of the new voters must have the state: if half lacked it, they could remove the rest.
func riskOfLosingState(o view.Observation, voters []view.MemberState) error {
	has := func(s view.MemberState) bool { return s.Host.Report != nil && !o.State.Newer(s.Host.Report.State) }
	if /* guard: state-majority */ !view.VotesOf(voters, has).Holds() {
		return fmt.Errorf("waiting to change the membership: too few voters have the latest config (%s)",
			view.DescribeLacking(o, slices.DeleteFunc(voters, has)))
	}
	return nil
}

func votersBut(o view.Observation, leaving view.MemberState) []view.MemberState {
	return o.MembersWhere(func(s view.MemberState) bool { return !s.Learner && s.ID != leaving.ID })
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
	before := view.Votes(o)
	after := before.Removing(uint64(s.ID))
	// Fault tolerance may drop only if the config asks for a smaller cluster and all of its nodes serve.
	shrinking := o.NodesServing() && !o.State.Wants(s.Name)
	switch {
	case /* guard: remove-majority */ !after.Holds():
		return fmt.Errorf("removing %s would leave %s, which is no majority", s.Name, after)
	case /* guard: remove-margin */ after.Spare() < before.Spare() && !shrinking:
		return fmt.Errorf("removing %s would leave %s, which survive fewer failures", s.Name, after)
	case /* guard: stop-unhealthy */ !s.Healthy && s.ID != o.Leader:
		return riskOfLosingState(o, votersBut(o, s))
	}
	return cmp.Or(riskOfStopping(o, s), riskOfLosingState(o, votersBut(o, s)))
}

// riskOfInterrupting checks a maintenance task. A single voter has nobody to hand over to, so it pauses service instead.
func riskOfInterrupting(o view.Observation, target Target) error {
	s, _ := o.MemberByID(target.ID)
	if !s.Healthy {
		return o.Diagnose(s.Host)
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
			return fmt.Errorf("%s cannot be taken out of service while %w", s.Name, o.Diagnose(other.Host))
		}
	}
	switch {
	case pauseOf(o, s) != NoVoterToSpare:
	case !o.Alarmed(state.NoSpace):
		return fmt.Errorf("%s cannot be taken out of service: with %s, that would lose quorum", s.Name, view.Votes(o))
	case /* guard: consent */ !o.State.MayPause:
		return problem.PauseNeeded.On(s.Name, "%s cannot be taken out of service: with %s, that would lose quorum", s.Name, view.Votes(o))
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
	disrupted := func(s view.MemberState) bool { return o.MustWaitFor(s) && !s.InFullService() }
	if other, found := view.Blocker(o, target.ID, disrupted); found {
		return fmt.Errorf("%s cannot be taken out of service while %w", target.Host, o.Diagnose(other.Host))
	}
	if o.State.CordonOf(target.Host) != 0 {
		return nil
	}
	return riskToCordon(o, target.Host)
}

// riskOfRemovingByHand allows fault tolerance to drop, unlike the planner's own removals. This is how an operator
// replaces a member's data, and the node rejoins at once.
func riskOfRemovingByHand(o view.Observation, s view.MemberState) error {
	switch after := view.Votes(o).Removing(uint64(s.ID)); {
	case s.Learner:
		return nil
	case !after.Holds():
		return fmt.Errorf("removing %s would leave %s, which is no majority", s.Name, after)
	case s.Name == api.BootstrapName && s.Healthy && !o.Outvoted(s):
		return problem.BootstrapStays.New("%s is removed automatically once nothing depends on it", s.Name)
	case len(after) == 1 && o.State.Config.NodeCount() > 1:
		return fmt.Errorf("removing %s would leave the data on one voter; wait until the nodes serve", s.Name)
	}
	if other, out := o.FindMember(func(other view.MemberState) bool {
		return other.ID != s.ID && (other.Busy() || other.Drained() || o.Cordoned(other))
	}); out {
		return o.Diagnose(other.Host)
	}
	return riskOfLosingState(o, votersBut(o, s))
}

// Indispensable reports whether stopping the host's member would lose quorum, counting the other hosts that are shutting down.
func Indispensable(o view.Observation, host string) bool {
	s, _ := o.MemberOn(host)
	staying := view.VotesBy(o, func(other view.MemberState) bool { return !other.Terminating() && (other.Healthy || other.Serving()) })
	return (s.Serving() || s.Healthy && !s.Learner) && !staying.Stopping(uint64(s.ID)).Holds()
}

// HasClients reports whether a consumer is connected to any member.
func HasClients(o view.Observation) bool {
	return o.Count(func(s view.MemberState) bool { return s.Report != nil && s.Report.Clients > 0 }) > 0
}
