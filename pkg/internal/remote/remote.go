// Package remote is a running cluster as a command sees it: whichever agents answer.
package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/rpc"
	"github.com/etcdpivot/etcdpivot/pkg/internal/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/wire"
)

const (
	// readTimeout leaves room for a 429 and an observation that waits for a silent host.
	readTimeout = 5 * time.Second
	// leaderTimeout outlasts an election and a step that is under way.
	leaderTimeout = 15 * time.Second
	// PollInterval is how often a command that waits asks again.
	PollInterval = 200 * time.Millisecond
)

// Cluster reaches a cluster with one bundle's credentials. It is safe for concurrent use.
type Cluster struct {
	Client *wire.Client

	mu       sync.Mutex
	contacts []wire.Contact
	// favourite is the last agent that had a quorum. It is asked alone, which spares the others a read.
	favourite []wire.Contact
}

// New makes no call.
func New(b *bundle.Bundle, join []string) (*Cluster, error) {
	if _, err := b.Credentials().ClientTLS(pki.AnyHost); err != nil {
		return nil, fail.Invalid.Errorf("%w; point --assets at a whole bundle", err)
	}
	editions := pki.Editions(b.Desired.Editions())
	c := &Cluster{contacts: wire.Contacts(b.Desired, join, "")}
	c.Client = wire.NewClient(b.Credentials(), b.Config().Ports.Agent, func() pki.Editions { return editions })
	if record, _, _ := b.RecordFile().Read(); record.Address.IsValid() {
		c.learn(wire.Contact{Host: b.HostName, Where: record.Address.String()})
	}
	return c, nil
}

func (c *Cluster) learn(contact wire.Contact) {
	if !slices.Contains(c.contacts, contact) {
		c.contacts = append(c.contacts, contact)
	}
}

func (c *Cluster) known() (all, favourite []wire.Contact) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.contacts), c.favourite
}

// Status returns the view of an agent that has a quorum, or else that of the one that reaches most hosts.
func (c *Cluster) Status(ctx context.Context) (api.Status, error) {
	all, favourite := c.known()
	if len(favourite) > 0 {
		if status, err := c.statusFrom(ctx, favourite); err == nil && status.Is(api.ConditionAvailable) {
			return status, nil
		}
	}
	return c.statusFrom(ctx, all)
}

func (c *Cluster) statusFrom(ctx context.Context, contacts []wire.Contact) (api.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	var best *api.Status
	var unanswered wire.Unanswered
	var favourite []wire.Contact
	var denied error
	for answer := range wire.AskAll(ctx, c.Client, contacts, wire.Status, rpc.None{}) {
		if fail.Denied.Is(answer.Err) {
			denied = answer.Err
		} else if answer.Err != nil {
			unanswered.Add(answer.From, answer.Err)
		} else if answer.Reply.Is(api.ConditionAvailable) {
			best, favourite = &answer.Reply, []wire.Contact{answer.From}
			break
		} else if best == nil || reach(answer.Reply) > reach(*best) {
			best = &answer.Reply
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.favourite = favourite; best == nil {
		return api.Status{}, cmp.Or(denied, unanswered.Err())
	}
	// The hosts that the bundle names may all go, as the bootstrap host does.
	for _, h := range best.Hosts {
		if h.Reachable && h.Address.IsValid() {
			c.learn(wire.Contact{Host: h.Name, Where: h.Address.String()})
		}
	}
	return *best, nil
}

func reach(s api.Status) (hosts int) {
	for _, h := range s.Hosts {
		if h.Reachable {
			hosts++
		}
	}
	return hosts
}

// Await polls until done accepts a status, and tells waiting what is being waited for. So does the error if ctx ends first.
func (c *Cluster) Await(ctx context.Context, done func(api.Status) bool, waiting func(string)) (api.Status, error) {
	last := errors.New("no agent has answered yet")
	for {
		status, err := c.Status(ctx)
		switch {
		case err == nil && done(status):
			return status, nil
		case fail.Invalid.Is(err):
			return status, err
		case err == nil:
			last = errors.New(Summary(status))
		case ctx.Err() == nil:
			last = err
		}
		if waiting(last.Error()); !wake.Sleep(ctx, PollInterval) {
			return status, fmt.Errorf("%w: %w", context.Cause(ctx), last)
		}
	}
}

// Summary gives the stage and what is being waited for.
func Summary(s api.Status) string {
	if s.WaitingFor == "" {
		return string(s.Stage)
	}
	return string(s.Stage) + ": " + s.WaitingFor
}

// reachable lists the agents that answer now, the leader first.
func (c *Cluster) reachable(ctx context.Context) ([]wire.Contact, error) {
	status, err := c.Status(ctx)
	leader, _ := status.Leader()
	var contacts []wire.Contact
	for _, h := range status.Hosts {
		if contact := (wire.Contact{Host: h.Name, Where: h.Address.String()}); h.Name == leader.Name {
			contacts = slices.Insert(contacts, 0, contact)
		} else if h.Reachable {
			contacts = append(contacts, contact)
		}
	}
	return contacts, err
}

// InTurn asks one agent after another, and returns the first reply.
func InTurn[Reply any](ctx context.Context, c *Cluster, m rpc.Method[rpc.None, Reply]) (reply Reply, err error) {
	contacts, err := c.reachable(ctx)
	if err != nil {
		return reply, err
	}
	var unanswered wire.Unanswered
	for _, contact := range contacts {
		call, cancel := context.WithTimeout(ctx, leaderTimeout)
		reply, err = m.Call(call, c.Client.Via(contact), rpc.None{})
		if cancel(); err == nil {
			return reply, nil
		}
		unanswered.Add(contact, err)
	}
	return reply, fmt.Errorf("no host could do it (%s)", unanswered)
}

// Observe reads each agent's own report, never a cache. It needs no quorum.
func (c *Cluster) Observe(ctx context.Context) (o plan.Observation, err error) {
	// This finds the hosts that the bundle does not name.
	if _, err := c.Status(ctx); fail.Invalid.Is(err) {
		return o, err
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	contacts, _ := c.known()
	var unanswered wire.Unanswered
	for answer := range wire.AskAll(ctx, c.Client, contacts, wire.Report, wire.ReportRequest{}) {
		if r := answer.Reply; answer.Err != nil {
			unanswered.Add(answer.From, answer.Err)
		} else if o.Host(r.Name).Report == nil {
			o.Desired.Config = r.Desired.Config
			o.Hosts = append(o.Hosts, plan.Host{Name: r.Name, Address: r.Address, Report: &r})
		}
	}
	if len(o.Hosts) == 0 {
		return o, unanswered.Err()
	}
	slices.SortFunc(o.Hosts, func(a, b plan.Host) int { return cmp.Compare(a.Name, b.Name) })
	return o.Settled(), nil
}

// Change has the leader make a change, and waits out an election.
func (c *Cluster) Change(ctx context.Context, change plan.Change) (wire.Amended, error) {
	patience, cancel := context.WithTimeout(ctx, leaderTimeout)
	defer cancel()
	for {
		status, err := c.Status(ctx)
		if err != nil {
			return wire.Amended{}, err
		}
		why := status.WaitingFor
		if leader, ok := status.Leader(); ok {
			call, cancel := context.WithTimeout(ctx, leaderTimeout)
			result, err := wire.Amend.Call(call, c.Client.To(leader.Name, leader.Address), change)
			cancel()
			// Only a refusal is sure to have changed nothing, and so safe to repeat.
			if !fail.NotYet.Is(err) {
				return result, err
			}
			why = err.Error()
		}
		if !wake.Sleep(patience, PollInterval) {
			return wire.Amended{}, fail.Unsafe.Errorf("nothing was changed, for no leader can take the change: %s", why)
		}
	}
}
