package plan

import (
	"errors"
	"fmt"
	"strings"

	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/quorum"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// RejoinsCordoned reports whether the member's host had a vote when it was cordoned, and has lost it in a restore.
func RejoinsCordoned(o view.Observation, s view.MemberState) bool {
	return o.Cordoned(s) && o.State.Cordon.Rejoins
}

// riskOfPromotingCordoned lets a cordoned host have its vote back, if that leaves the quorum as it is. The other voters
// then need the host no more than before.
func riskOfPromotingCordoned(o view.Observation, s view.MemberState) error {
	switch t := view.Votes(o); {
	case !o.Cordoned(s):
	case !RejoinsCordoned(o, s):
		return fmt.Errorf("%s is cordoned, and is promoted only after that", s.Name)
	case /* guard: promote-cordoned */ quorum.Majority(len(t)+1) > t.Majority(), !t.Holds():
		return fmt.Errorf("%s is cordoned, and is promoted only once the other voters are a quorum without it", s.Name)
	case s.Report.Cordon != o.State.Cordon.Serial:
		return fmt.Errorf("%s is cordoned, and would take clients if it were promoted now", s.Name)
	}
	return nil
}

// RiskOfSwitchingOff says why the cluster cannot spare the host now, even once it is drained. It judges the other members by
// their health and not by the lock, so a cordon that has expired lets no second host go while the first is down.
func RiskOfSwitchingOff(o view.Observation, host string) error {
	s, member := o.MemberOn(host)
	switch d := o.State; {
	case /* guard: one-cordon */ d.Cordon != nil && d.Cordon.Host != host:
		return view.CordonProblem(*d.Cordon)
	case !d.Installed:
		return errors.New("the install is not complete")
	case len(view.MembershipChanges(o)) > 0:
		return fmt.Errorf("the membership is changing: %s", strings.Join(view.MembershipChanges(o), "; "))
	case o.Alarmed(state.Corrupt):
		return fmt.Errorf("%s is needed to lift the CORRUPT alarm", host)
	case o.InDispute():
		return view.RiskInDispute(o)
	case s.Busy():
		return o.Diagnose(s.Host)
	}
	disrupted := func(other view.MemberState) bool {
		return other.Name != host && /* guard: cordon-others */ !other.InFullService()
	}
	if other, found := view.Blocker(o, s.ID, disrupted); found {
		return fmt.Errorf("%s cannot be spared while %w", host, o.Diagnose(other.Host))
	}
	if all := view.VotesBy(o, func(view.MemberState) bool { return true }); member && !s.Learner && /* guard: cordon-quorum */ !all.Stopping(uint64(s.ID)).Holds() {
		return fmt.Errorf("%s cannot be spared: the other voters of these %d are no quorum", host, len(all))
	}
	return nil
}

// riskToCordon keeps upkeep from any member while a host may go down at any moment.
// Under NOSPACE, a cordoned host that is down counts like any other that is.
func riskToCordon(o view.Observation, host string) error {
	if s, is := o.FindMember(o.Cordoned); /* guard: respect-cordon */ is && o.MustWaitFor(s) {
		return fmt.Errorf("%s cannot be taken out of service while %s is cordoned", host, s.Name)
	}
	return nil
}

// keepCordon takes the cordoned member out of service, and ends the cordon when it has expired or been given back,
// or its host has left.
func keepCordon(o view.Observation) []Step {
	d := o.State
	if d.Cordon == nil {
		return nil
	}
	host := d.Cordon.Host
	s, member := o.MemberOn(host)
	switch {
	case o.Now().After(d.Cordon.Until), view.CordonGivenBack(o, *d.Cordon), !member && !d.Keeps(host):
		d.Cordon = nil
		return []Step{UpdateState{"the cordon of " + host + " has ended", d}}
	case !s.Serving() && s.ID != o.Leader:
		return nil
	case s.StreamsSnapshot() && !o.Alarmed(state.NoSpace):
		return waitf("a snapshot is being read from %s", host)
	}
	// A drain closes the port, and the member itself keeps it closed for as long as its host has the cordon.
	return takeOutOfService(o, s, Drain{targetOf(s)})
}
