package plan

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func (o Observation) cordoned(s MemberState) bool { return o.State.CordonOf(s.Name) != 0 }

// cordonGivenBack reports whether the cordoned host was uncordoned while there was no leader.
func (o Observation) cordonGivenBack(c state.Cordon) bool {
	r := o.Host(c.Host).Report
	return r != nil && r.Uncordoned.Same(c)
}

// riskOfRelyingOn says why a host that answers must not become the only voter: it may go down at any moment.
func (o Observation) riskOfRelyingOn(h Host) error {
	switch c := o.State.Cordon; {
	case h.Report == nil:
	case h.Report.Terminating:
		return fmt.Errorf(`%s is shutting down; start it again, and run "etcdpivot uncordon %[1]s" if it is cordoned`, h.Name)
	case c == nil || c.Host != h.Name || o.cordonGivenBack(*c):
	// Only a leader ends a cordon that has expired. Without one, the clock of its host decides.
	case /* guard: rescue-cordon */ o.Quorum || /* guard: rescue-cordon */ !h.Report.Clock.After(c.Until):
		return fmt.Errorf(`%s is cordoned until %s, and may be switched off at any moment; make sure that it stays on, and run "etcdpivot uncordon %[1]s"`,
			h.Name, c.Until.Format(time.RFC3339))
	}
	return nil
}

// rejoinsCordoned reports whether the member's host had a vote when it was cordoned, and has lost it in a restore.
func (o Observation) rejoinsCordoned(s MemberState) bool {
	return o.cordoned(s) && o.State.Cordon.Rejoins
}

// riskOfPromotingCordoned lets a cordoned host have its vote back, if that leaves the quorum as it is. The other voters
// then need the host no more than before.
func (o Observation) riskOfPromotingCordoned(s MemberState) error {
	switch t := o.voterCount(); {
	case !o.cordoned(s):
	case !o.rejoinsCordoned(s):
		return fmt.Errorf("%s is cordoned, and is promoted only after that", s.Name)
	case /* guard: promote-cordoned */ Majority(t.voters+1) > Majority(t.voters), t.spare() < 0:
		return fmt.Errorf("%s is cordoned, and is promoted only once the other voters are a quorum without it", s.Name)
	case s.Report.Cordon != o.State.Cordon.Serial:
		return fmt.Errorf("%s is cordoned, and would take clients if it were promoted now", s.Name)
	}
	return nil
}

// describeCordon tells someone whom the cordon holds up how it ends.
func describeCordon(c state.Cordon) string {
	return fmt.Sprintf(`%s is cordoned until %s; "etcdpivot uncordon %[1]s" ends that`, c.Host, c.Until.Format(time.RFC3339))
}

// withCordon grants or renews the reboot lock.
func (o Observation) withCordon(r state.CordonRequest) (state.ClusterState, error) {
	d := o.State
	s, member := o.MemberOn(r.Host)
	switch {
	case !d.Keeps(r.Host) && !member:
		return d, o.errNoSuchHost(r.Host)
	case member && o.isOnlyVoter(s) && d.Config.NodeCount() == 1:
		return d, fail.Unsafe.Errorf("%s is the only node, so switching it off pauses service; stop kube-apiserver first, and do without a cordon", r.Host)
	}
	d.Cordon = &state.Cordon{Host: r.Host, Serial: cmp.Or(d.CordonOf(r.Host), o.NextVersion(d).Version), Until: o.now().Add(r.TTL).UTC()}
	d.Cordon.Rejoins = o.rejoinsCordoned(s)
	return d, fail.Locked.Wrap(o.riskOfSwitchingOff(r.Host))
}

// riskOfSwitchingOff says why the cluster cannot spare the host now, even once it is drained. It judges the other members by
// their health and not by the lock, so a cordon that has expired lets no second host go while the first is down.
func (o Observation) riskOfSwitchingOff(host string) error {
	s, member := o.MemberOn(host)
	switch d := o.State; {
	case /* guard: one-cordon */ d.Cordon != nil && d.Cordon.Host != host:
		return errors.New(describeCordon(*d.Cordon))
	case !d.Installed:
		return errors.New("the install is not complete")
	case len(o.membershipChanges()) > 0:
		return fmt.Errorf("the membership is changing: %s", strings.Join(o.membershipChanges(), "; "))
	case o.alarmed(state.Corrupt):
		return fmt.Errorf("%s is needed to lift the CORRUPT alarm", host)
	case o.inDispute():
		return o.riskInDispute()
	case s.busy():
		return errors.New(o.describe(s.Host))
	}
	for _, other := range o.Voters() {
		if other.Name != host && /* guard: cordon-others */ !other.inFullService() {
			return fmt.Errorf("%s cannot be spared while %s", host, o.describe(other.Host))
		}
	}
	if t := o.voterCount(); member && !s.Learner && /* guard: cordon-quorum */ t.voters-1 < Majority(t.voters) {
		return fmt.Errorf("%s cannot be spared: the other voters of these %d are no quorum", host, t.voters)
	}
	return nil
}

// riskToCordon keeps upkeep from any member while a host may go down at any moment.
// Under NOSPACE, a cordoned host that is down counts like any other that is.
func (o Observation) riskToCordon(host string) error {
	if s, is := o.findMember(o.cordoned); /* guard: respect-cordon */ is && o.mustWaitFor(s) {
		return fmt.Errorf("%s cannot be taken out of service while %s is cordoned", host, s.Name)
	}
	return nil
}

// keepCordon takes the cordoned member out of service, and ends the cordon when it has expired or been given back,
// or its host has left.
func keepCordon(o Observation) []Step {
	d := o.State
	if d.Cordon == nil {
		return nil
	}
	host := d.Cordon.Host
	s, member := o.MemberOn(host)
	switch {
	case o.now().After(d.Cordon.Until), o.cordonGivenBack(*d.Cordon), !member && !d.Keeps(host):
		d.Cordon = nil
		return []Step{UpdateState{"the cordon of " + host + " has ended", d}}
	case !s.Serving() && s.ID != o.Leader:
		return nil
	case s.streamsSnapshot() && !o.alarmed(state.NoSpace):
		return waitf("a snapshot is being read from %s", host)
	}
	// A drain closes the port, and the member itself keeps it closed for as long as its host has the cordon.
	return o.takeOutOfService(s, Drain{s.target()})
}

func (o Observation) cordonStatus() *api.CordonStatus {
	c := o.State.Cordon
	if c == nil || o.cordonGivenBack(*c) {
		return nil
	}
	status := &api.CordonStatus{Host: c.Host, Until: c.Until}
	s, member := o.MemberOn(c.Host)
	switch risk := o.riskOfSwitchingOff(c.Host); {
	case !o.Quorum:
		status.WaitingFor = o.whyNoQuorum()
	case risk != nil:
		status.WaitingFor = risk.Error()
	case !member || s.Learner:
	case s.Report == nil:
		status.WaitingFor = o.describe(s.Host)
	case /* guard: cordon-leader */ s.ID == o.Leader:
		status.WaitingFor = c.Host + " still leads"
	case s.streamsSnapshot() && s.Serving():
		status.WaitingFor = "a snapshot is being read from " + c.Host
	case /* guard: cordon-drained */ s.Report.Cordon != c.Serial:
		status.WaitingFor = c.Host + " may still have clients"
	}
	status.Ready = status.WaitingFor == ""
	return status
}
