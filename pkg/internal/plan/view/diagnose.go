package view

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/quorum"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Diagnose says why a host is not serving. As an error, the problem is a clause that has its cure only if the reader
// could not guess it. The text has no elapsed time in it, so that it changes only when the state does.
func (o Observation) Diagnose(h Host) problem.Problem {
	s, member := o.MemberOn(h.Name)
	is := func(kind *problem.Kind, what string) problem.Problem {
		return kind.On(h.Name, "%s %s", h.Name, what).Brief()
	}
	r := h.Report
	strain, strained := h.Strain(h.Name)
	switch {
	case h.Name == "":
		return problem.HostUnreachable.New("a member that is on no known host does not answer").Brief()
	case member && o.IsStock(s.ID) && o.State.Migration.Eject:
		return is(problem.Ejecting, "runs stock etcd")
	case member && o.IsStock(s.ID):
		return is(problem.Adopting, "runs stock etcd")
	case r == nil && !member:
		return is(h.silence(), "has not been seen")
	case r == nil && o.Cordoned(s):
		return is(problem.HostCordoned, "is cordoned, and does not answer")
	case r == nil && o.InMaintenance(h):
		return is(problem.InMaintenance, "does not answer")
	case r == nil:
		return is(h.silence(), "does not answer")
	case o.State.Cluster.Known() && !o.Ours(h):
		return problem.OtherCluster.On(h.Name, "%s belongs to cluster %s, not %s", h.Name, r.State.Cluster.ID, o.State.Cluster.ID)
	case r.Phase == state.Blocked:
		return h.Obstacle().After(h.Name + " is blocked: ")
	case h.BrokenLink != nil:
		return *h.BrokenLink
	case r.Phase == state.NoData && o.TooOld(h) != nil:
		return problem.ReleaseTooOld.Of(o.TooOld(h))
	case r.Phase == state.NoData:
		return is(problem.MemberStarting, "waits to join")
	case r.Phase == state.Starting:
		return is(problem.MemberStarting, "is starting")
	case r.Phase == state.Retired:
		return is(problem.BundleRevoked, "is retired")
	case r.Phase != state.Running && r.Terminating:
		return is(problem.HostStopping, "is stopping")
	case r.Phase != state.Running:
		return is(problem.InMaintenance, "is stopping")
	case r.Terminating:
		return is(problem.HostStopping, "is shutting down")
	case s.Busy() && s.Report.Store.Defrag.Running:
		return is(problem.InMaintenance, "is being defragmented")
	case s.Busy():
		return is(problem.InMaintenance, "is trying its new pod")
	case r.Member == nil:
		return problem.HostUnresponsive.On(h.Name, "the member on %s does not answer", h.Name).Brief()
	case s.Report == nil:
		return is(problem.MemberStarting, "runs a member that is not in the cluster")
	case !s.Healthy && strained:
		return strain
	case !s.Healthy && s.Report.Leader == 0 && !s.Learner:
		return is(problem.MemberCutOff, "sees no leader")
	case !s.Healthy:
		return is(problem.MemberStarting, "is catching up"+progressOf(o, s))
	case o.Outvoted(s):
		return is(problem.DataDiffers, "is out of service, because its data differs")
	case s.Learner:
		return is(problem.MemberStarting, "has caught up")
	case o.Cordoned(s):
		return is(problem.HostCordoned, "is cordoned")
	case s.Drained():
		return is(problem.InMaintenance, "is drained")
	}
	return is(problem.MemberStarting, "is opening its client port")
}

func (h Host) silence() *problem.Kind {
	if h.Silence == nil {
		return problem.HostUnreachable
	}
	return h.Silence.Kind
}

// Obstacle says why a host that answers is Blocked or Retired.
func (h Host) Obstacle() problem.Problem {
	if found := h.Report.Obstacle; found.Code != "" {
		found.Host = h.Name
		return problem.Reported(found)
	}
	return problem.HostBlocked.On(h.Name, "%s", h.Report.Problem).Brief()
}

func progressOf(o Observation, s MemberState) string {
	total := o.DataSize()
	if s.Report.Received == 0 || total == 0 {
		return ""
	}
	return fmt.Sprintf(" (%d%% of %s received)", min(10*s.Report.Received/total, 10)*10, total)
}

// Unsettled reports whether anything is under way that passes by itself, and may change what is safe.
func Unsettled(o Observation) bool {
	return o.State.Cordon != nil || o.State.Rollout != nil || o.Count(func(s MemberState) bool {
		out := !s.Healthy || !s.Learner && !s.InFullService()
		return out && o.Diagnose(s.Host).Kind.Passes && s.Host.Stalled < StallLimit(o)
	}) > 0
}

// WhyNoQuorum explains an observation that has none.
func WhyNoQuorum(o Observation) problem.Problem {
	if len(o.Members) == 0 {
		return whyNoMember(o)
	}
	var voters []Host
	var down []problem.Problem
	for _, s := range o.Voters() {
		if voters = append(voters, s.Host); s.Report == nil {
			down = append(down, o.Diagnose(s.Host))
		}
	}
	why, late := whyLate(o, voters)
	switch running := VotesBy(o, func(s MemberState) bool { return s.Report != nil || s.Host.runsLate() }); {
	case !running.Holds():
		return problem.NoQuorum.New("no quorum, which takes %d of %d voters: %s", running.Majority(), len(running), problem.Join(down))
	case late:
		return why
	case len(running) == 1:
		name := o.Voters()[0].Name
		return problem.MemberStarting.On(name, "%s is not serving yet", name).Brief()
	}
	return problem.NoLeader.New("enough voters run, but they have no leader")
}

func whyNoMember(o Observation) problem.Problem {
	if !o.State.Cluster.Known() {
		return o.Diagnose(o.Host(o.State.Config.Founder()))
	}
	if restore := o.State.Restore; restore != nil {
		return o.Diagnose(o.Host(restore.Host)).After("the cluster is being restored: ")
	}
	var down []problem.Problem
	var late []Host
	for _, h := range o.Hosts {
		if down = append(down, o.Diagnose(h)); h.runsLate() {
			late = append(late, h)
		}
	}
	if why, _ := whyLate(o, late); len(late) >= quorum.Majority(len(o.Hosts)) {
		return why
	}
	none := problem.NoQuorum.New("no member is running: %s", problem.Join(down))
	// A host that has data is on its way, or has said what it needs.
	if slices.ContainsFunc(o.Hosts, func(h Host) bool { return h.Report != nil && h.Report.Phase != state.NoData }) {
		return none.Brief()
	}
	return none
}

// DescribeLacking says why each of those members' hosts has not stored the newest cluster state.
func DescribeLacking(o Observation, members []MemberState) string {
	var reasons []string
	for _, s := range members {
		switch r := s.Host.Report; {
		case r == nil:
			reasons = append(reasons, o.Diagnose(s.Host).Error())
		case r.Unsaved != nil:
			reasons = append(reasons, s.Name+" cannot save it until the disk of its bundle is writable")
		default:
			reasons = append(reasons, s.Name+" has not received it yet")
		}
	}
	return strings.Join(reasons, ", and ")
}

// VacancyProblem is for a cluster in which not every place is taken.
func VacancyProblem(o Observation) problem.Problem {
	return problem.NodeMissing.New("%d of %d nodes have joined", len(o.State.Config.Nodes), o.State.Config.Replicas)
}

// CordonProblem is for someone whom the cordon holds up.
func CordonProblem(c state.Cordon) problem.Problem {
	return problem.HostCordoned.On(c.Host, "%s is cordoned until %s", c.Host, c.Until.Format(time.RFC3339))
}

// Aspect is a condition, with the problems that keep it from being as it should.
type Aspect struct {
	api.Condition
	Problems []problem.Problem
}

// Sound returns an aspect that has no problem, or none that needs a person.
func Sound(status api.ConditionStatus, reason, format string, args ...any) Aspect {
	return Aspect{Condition: api.Condition{Status: status, Reason: reason, Message: fmt.Sprintf(format, args...)}}
}

// Troubled returns an aspect whose message is made of its problems.
func Troubled(status api.ConditionStatus, reason string, problems ...problem.Problem) Aspect {
	return Aspect{api.Condition{Status: status, Reason: reason, Message: problem.Join(problems)}, problems}
}
