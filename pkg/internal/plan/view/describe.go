package view

import (
	"fmt"
	"slices"
	"strings"

	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/quorum"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const seeLostQuorum = `see "Lost quorum" in docs/operate/recovery.md`

// Describe says in a clause why a host is not serving. The text has no elapsed time in it, so that it changes only when
// the state does.
func (o Observation) Describe(h Host) string {
	s, member := o.MemberOn(h.Name)
	r := h.Report
	switch {
	case h.Name == "":
		return "a member that is on no known host does not answer"
	case member && o.IsStock(s.ID):
		return h.Name + " runs stock etcd"
	case r == nil && !member:
		return h.Name + " has not been seen"
	case r == nil && o.Cordoned(s):
		return h.Name + " is cordoned, and does not answer"
	case r == nil:
		return h.Name + " does not answer"
	case o.State.Cluster.Known() && !o.Ours(h):
		return fmt.Sprintf("%s belongs to cluster %s, not %s; to reuse it, see \"Reusing a host\" in docs/install/storage.md",
			h.Name, r.State.Cluster.ID, o.State.Cluster.ID)
	case r.Phase == state.Blocked:
		return h.Name + " is blocked: " + r.Problem
	case h.BrokenLink != "":
		return h.BrokenLink
	case r.Phase == state.NoData && o.TooOld(h) != nil:
		return o.TooOld(h).Error()
	case r.Phase == state.NoData:
		return h.Name + " waits to join"
	case r.Phase != state.Running:
		return h.Name + " is " + strings.ToLower(string(r.Phase))
	case r.Terminating:
		return h.Name + " is shutting down"
	case s.Busy() && s.Report.Store.Defrag.Running:
		return h.Name + " is being defragmented"
	case s.Busy():
		return h.Name + " is trying its new pod"
	case r.Member == nil:
		return "the member on " + h.Name + " does not answer"
	case s.Report == nil:
		return h.Name + " runs a member that is not in the cluster"
	case !s.Healthy && s.Report.Leader == 0 && !s.Learner:
		return h.Name + " sees no leader"
	case !s.Healthy:
		return h.Name + " is catching up" + progressOf(o, s)
	case o.Outvoted(s):
		return h.Name + " is out of service, because its data differs"
	case s.Learner:
		return h.Name + " has caught up"
	case o.Cordoned(s):
		return h.Name + " is cordoned"
	case s.Drained():
		return h.Name + " is drained"
	}
	return h.Name + " is opening its client port"
}

func progressOf(o Observation, s MemberState) string {
	total := o.DataSize()
	if s.Report.Received == 0 || total == 0 {
		return ""
	}
	return fmt.Sprintf(" (%d%% of %s received)", min(10*s.Report.Received/total, 10)*10, total)
}

func WhyNoQuorum(o Observation) string {
	var down []string
	if len(o.Members) == 0 {
		founder := o.State.Config.Founder()
		if !o.State.Cluster.Known() {
			return o.Describe(o.Host(founder))
		}
		if restore := o.State.Restore; restore != nil {
			return "the cluster is being restored: " + o.Describe(o.Host(restore.Host))
		}
		for _, h := range o.Hosts {
			down = append(down, o.Describe(h))
		}
		if !slices.ContainsFunc(o.Hosts, func(h Host) bool { return h.Report != nil && h.Report.Phase != state.NoData }) {
			down = append(down, "bring back a host that has the data, or "+seeLostQuorum)
		}
		return "no member is running: " + strings.Join(down, "; ")
	}
	voters := o.Voters()
	for _, s := range voters {
		if s.Report == nil {
			down = append(down, o.Describe(s.Host))
		}
	}
	need := quorum.Majority(len(voters))
	missing := need - (len(voters) - len(down))
	if missing <= 0 && len(voters) == 1 {
		return voters[0].Name + " is not serving yet"
	}
	if missing <= 0 {
		return "enough voters run, but they have no leader; if this lasts, \"etcdpivot doctor\" checks the links between them"
	}
	return fmt.Sprintf("no quorum, which takes %d of %d voters: %s; bring back %d with its data, or %s",
		need, len(voters), strings.Join(down, "; "), missing, seeLostQuorum)
}

// DescribeLacking says why each of those members' hosts has not stored the newest cluster state.
func DescribeLacking(o Observation, members []MemberState) string {
	var reasons []string
	for _, s := range members {
		switch r := s.Host.Report; {
		case r == nil:
			reasons = append(reasons, o.Describe(s.Host))
		case r.Unsaved != nil:
			reasons = append(reasons, s.Name+" cannot save it until the disk of its bundle is writable")
		default:
			reasons = append(reasons, s.Name+" has not received it yet")
		}
	}
	return strings.Join(reasons, ", and ")
}

// DescribeVacancies is empty if every place is taken.
func DescribeVacancies(o Observation) string {
	if o.State.Vacancies() == 0 {
		return ""
	}
	return fmt.Sprintf(`%d of %d nodes have joined; run "etcdpivot join" on another machine`, len(o.State.Config.Nodes), o.State.Config.Replicas)
}
