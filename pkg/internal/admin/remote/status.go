package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	planstatus "github.com/etcdpivot/etcdpivot/pkg/internal/plan/status"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
)

// rivalWait is how long the other agents get to disagree, before a cluster is pinned for good.
const rivalWait = 300 * time.Millisecond

var errOnlyRemoved = errors.New("only removed hosts answer")

// Incurable reports whether asking for the status again cannot cure err.
func Incurable(err error) bool { return fail.Invalid.Is(err) || fail.Unsafe.Is(err) }

// Status returns the view of an agent that has a quorum, or else that of the one that reaches most hosts.
// It may come from that agent's cache.
func (c *Cluster) Status(ctx context.Context) (api.Status, error) {
	return c.status(ctx, state.StatusRequest{})
}

// FreshStatus is Status from an observation that begins after the call. A script may act on it.
func (c *Cluster) FreshStatus(ctx context.Context) (api.Status, error) {
	return c.status(ctx, state.StatusRequest{Fresh: true})
}

func (c *Cluster) status(ctx context.Context, req state.StatusRequest) (api.Status, error) {
	all, preferred := c.known()
	if len(preferred) > 0 {
		if status, err := c.ask(ctx, preferred, req); err == nil && status.Is(api.ConditionAvailable) {
			return status, nil
		}
	}
	for {
		status, err := c.ask(ctx, all, req)
		// The bundle may name only removed hosts. Their answers name the hosts that replaced them, which are asked next.
		asked := len(all)
		all, _ = c.known()
		if err != nil || status.Is(api.ConditionAvailable) {
			return status, err
		} else if removed(status) && len(all) > asked {
			continue
		} else if removed(status) {
			return api.Status{}, fmt.Errorf("%w, such as %s, and none that took their place (%s); start those, or name one with --join", errOnlyRemoved, status.ObservedBy, successors(status))
		}
		return status, nil
	}
}

// removed reports whether s comes from a removed host. The others no longer talk to it, so it always sees an outage.
func removed(s api.Status) bool {
	return !slices.ContainsFunc(s.Hosts, func(h api.HostStatus) bool { return h.Name == s.ObservedBy && !h.Removed })
}

func successors(s api.Status) string {
	var names []string
	for _, h := range s.Hosts {
		if !h.Removed {
			names = append(names, h.Name)
		}
	}
	return strings.Join(names, ", ")
}

type answer = agentapi.Answer[state.StatusReply]

func (c *Cluster) ask(ctx context.Context, contacts []agentapi.Contact, req state.StatusRequest) (api.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	var answers []answer
	var unanswered agentapi.Unanswered
	var refusal error
	for a := range agentapi.AskAll(ctx, c.Client, contacts, agentapi.Status, req) {
		switch {
		case fail.Denied.Is(a.Err):
			refusal = a.Err
		case fail.Unsafe.Is(a.Err):
			refusal = cmp.Or(refusal, c.pin.explain(a.From, a.Err))
		case a.Err != nil:
			unanswered.Add(a.From, a.Err)
		default:
			answers = append(answers, a)
		}
		if a.Err == nil && a.Reply.Is(api.ConditionAvailable) {
			if !c.pin.wouldTake(a.Reply) {
				break
			}
			defer time.AfterFunc(rivalWait, cancel).Stop()
		}
	}
	if len(answers) == 0 {
		c.prefer()
		return api.Status{}, cmp.Or(refusal, unanswered.Err())
	}
	best := slices.MaxFunc(answers, func(a, b answer) int { return slices.Compare(rank(a, answers), rank(b, answers)) })
	if rival := slices.IndexFunc(answers, func(a answer) bool { return rivals(a, best, answers) }); rival >= 0 {
		return api.Status{}, fail.Unsafe.Errorf("%s and %s belong to two clusters with the same keys and name; correct the address that is not this cluster's", best.From, answers[rival].From)
	}
	for _, h := range best.Reply.Hosts {
		c.Learn(h.Name, h.Address)
	}
	c.prefer()
	if best.Reply.Is(api.ConditionAvailable) {
		c.prefer(best.From)
		c.pin.take(best.Reply)
	}
	return planstatus.WithProblems(best.Reply.Status), nil
}

func (c *Cluster) prefer(preferred ...agentapi.Contact) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.preferred = preferred
}

// rank prefers a quorum, then a host that is still in the cluster, then the cluster that more answers are of, then the wider view.
func rank(a answer, all []answer) []int {
	one := map[bool]int{true: 1}
	var reached int
	for _, h := range a.Reply.Hosts {
		reached += one[h.Reachable]
	}
	return []int{one[a.Reply.Is(api.ConditionAvailable)], one[!removed(a.Reply.Status)], backers(a, all), reached}
}

func backers(a answer, all []answer) (n int) {
	for _, other := range all {
		if other.Reply.Lineage == a.Reply.Lineage && a.Reply.Lineage != 0 {
			n++
		}
	}
	return n
}

// rivals reports whether a and best are two clusters that both serve, and have equally many answers.
func rivals(a, best answer, all []answer) bool {
	return a.Reply.Is(api.ConditionAvailable) && a.Reply.Lineage != best.Reply.Lineage && backers(a, all) == backers(best, all)
}

// Await polls until done accepts a status. It tells waiting what it is waiting for each time that changes, and puts
// that in the error if ctx ends first.
func (c *Cluster) Await(ctx context.Context, done func(api.Status) bool, waiting func(string)) (status api.Status, err error) {
	say := func(reason error) { waiting(reason.Error()) }
	err = wake.UntilSaying(ctx, PollInterval, say, func() (err error) {
		status, err = c.FreshStatus(ctx)
		switch {
		case Incurable(err):
			return wake.Final(err)
		case err != nil || done(status):
			return err
		}
		return errors.New(Summary(status))
	})
	return status, err
}

// Summary gives the stage and what is being waited for.
func Summary(s api.Status) string {
	if s.WaitingFor == "" {
		return string(s.Stage)
	}
	return string(s.Stage) + ": " + s.WaitingFor
}
