// Package remote is a running cluster as a command sees it: whichever agents answer.
package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/hostaddr"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state/timing"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

// PollInterval is how often a command that waits asks again.
const PollInterval = 200 * time.Millisecond

var (
	// readTimeout allows for one retry after a 429, and for two observations that each wait for a silent host.
	readTimeout = 2*time.Second + 2*timing.Slowest().HostReport()
	// leaderTimeout outlasts an election and a step that is under way.
	leaderTimeout = 2*timing.Slowest().Election + timing.Slowest().Step()
)

// Cluster reaches a cluster with one bundle's credentials. It is safe for concurrent use.
type Cluster struct {
	Client *agentapi.Client
	// Progress is told what a change is waiting for. It may be replaced before the first call.
	Progress func(message string)
	pin      *pin

	mu       sync.Mutex
	contacts []agentapi.Contact
	// preferred is the last agent that had a quorum. It is asked first and alone, which spares the others a read.
	preferred []agentapi.Contact
}

// New calls no host. The result talks only to the bundle's pinned cluster. An admin bundle pins the first that it sees complete.
func New(b *bundle.Bundle, join []string) (*Cluster, error) {
	c, err := Unpinned(b, join)
	if err != nil {
		return nil, err
	}
	if c.pin, err = readPin(b); err != nil {
		return nil, fail.Invalid.Wrap(err)
	}
	c.Client.Lineage = c.pin.lineage
	for _, h := range c.pin.stored.Hosts {
		c.Learn(h.Name, h.Address)
	}
	return c, nil
}

// Unpinned is New for a test's own view, which follows whichever cluster the test puts in place.
func Unpinned(b *bundle.Bundle, join []string) (*Cluster, error) {
	if _, err := b.Credentials().ClientTLS(pki.AnyHost); err != nil {
		return nil, fail.Invalid.Errorf("%w; point --assets at a whole bundle", err)
	}
	c := &Cluster{contacts: agentapi.Contacts(b.State, join, ""), pin: &pin{}, Progress: func(string) {}}
	c.Client = agentapi.NewClient(b.Credentials(), b.Config().Ports.Agent, pki.AccessOf(b.State).CheckRevoked)
	if record, _, _ := b.RecordFile().Read(); record.Address.IsValid() {
		c.Learn(b.HostName, record.Address)
		// A host that has lost its address listens on all its interfaces, so loopback reaches it.
		if local, err := hostaddr.Read(); err == nil && !local.Has(record.Address) {
			c.Learn(b.HostName, b.Config().GatewayAddress().Addr())
		}
	}
	return c, nil
}

// Learn adds a place where a host may answer, and reports whether it is new.
func (c *Cluster) Learn(host string, addr netip.Addr) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	contact := agentapi.Contact{Host: host, Where: addr.String()}
	if !addr.IsValid() || slices.Contains(c.contacts, contact) {
		return false
	}
	c.contacts = append(c.contacts, contact)
	return true
}

func (c *Cluster) known() (all, preferred []agentapi.Contact) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.contacts), c.preferred
}

// reachable lists the agents that answer now, the leader first.
func (c *Cluster) reachable(ctx context.Context) ([]agentapi.Contact, error) {
	status, err := c.Status(ctx)
	leader, _ := status.Leader()
	var contacts []agentapi.Contact
	for _, h := range status.Hosts {
		if contact := (agentapi.Contact{Host: h.Name, Where: h.Address.String()}); h.Name == leader.Name {
			contacts = slices.Insert(contacts, 0, contact)
		} else if h.Reachable {
			contacts = append(contacts, contact)
		}
	}
	return contacts, err
}

// AskAny asks one agent after another, and returns the first reply.
func AskAny[Req, Reply any](ctx context.Context, c *Cluster, m rpc.Method[Req, Reply], req Req) (reply Reply, err error) {
	contacts, err := c.reachable(ctx)
	if err != nil {
		return reply, err
	}
	var unanswered agentapi.Unanswered
	for _, contact := range contacts {
		call, cancel := context.WithTimeout(ctx, leaderTimeout)
		reply, err = m.Call(call, c.Client.Via(contact), req)
		cancel()
		if err == nil {
			return reply, nil
		}
		unanswered.Add(contact, err)
	}
	return reply, fmt.Errorf("no host could do it (%s)", unanswered)
}

// Observe reads each agent's own report, never a cache. It needs no quorum.
func (c *Cluster) Observe(ctx context.Context) (o view.Observation, err error) {
	// This finds the hosts that the bundle does not name.
	if _, err := c.Status(ctx); Incurable(err) || errors.Is(err, errOnlyRemoved) {
		return o, err
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	contacts, _ := c.known()
	var unanswered agentapi.Unanswered
	for answer := range agentapi.AskAll(ctx, c.Client, contacts, agentapi.Report, state.ReportRequest{}) {
		if r := answer.Reply; answer.Err != nil {
			unanswered.Add(answer.From, answer.Err)
		} else if o.Host(r.Name).Report == nil {
			o.State.Config = r.State.Config
			o.Hosts = append(o.Hosts, view.Host{Name: r.Name, Address: r.Address, Report: &r})
		}
	}
	if len(o.Hosts) == 0 {
		return o, unanswered.Err()
	}
	slices.SortFunc(o.Hosts, func(a, b view.Host) int { return cmp.Compare(a.Name, b.Name) })
	return o.Merged(), nil
}

// Pinned reports whether the bundle has seen its cluster.
func (c *Cluster) Pinned() bool { return c.pin.lineage() != 0 }

// IsGone reports whether the host's bundle has been revoked since it had that generation. It needs no quorum. To a host
// that asks of itself, the others can say so only by refusing it.
func (c *Cluster) IsGone(ctx context.Context, host string, generation int, self bool) bool {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	contacts, _ := c.known()
	for answer := range agentapi.AskAll(ctx, c.Client, contacts, agentapi.Report, state.ReportRequest{}) {
		e := answer.Reply.EffectiveState().Enrolment(host)
		if e.Gone || e.IssuerGeneration > generation || self && fail.Denied.Is(answer.Err) {
			return true
		}
	}
	return false
}

// Answering lists the agents that the observation has a report of.
func Answering(o view.Observation) (contacts []agentapi.Contact) {
	for _, h := range o.Hosts {
		if h.Report != nil {
			contacts = append(contacts, agentapi.Contact{Host: h.Name, Where: h.Address.String()})
		}
	}
	return contacts
}

// clientsTimeout is generous, because a list that is missed lets a revocation cut clients off without a warning.
const clientsTimeout = 30 * time.Second

// Clients gathers the lists of the hosts that answer.
func (c *Cluster) Clients(ctx context.Context, o view.Observation) (clients []state.Client) {
	ask := func(contacts []agentapi.Contact, call rpc.Caller[rpc.None, []state.Client]) {
		ctx, cancel := context.WithTimeout(ctx, clientsTimeout)
		defer cancel()
		for answer := range agentapi.AskAll(ctx, c.Client, contacts, call, rpc.None{}) {
			clients = append(clients, answer.Reply...)
		}
	}
	var current, former []agentapi.Contact
	for _, contact := range Answering(o) {
		if o.Host(contact.Host).Report.Level < state.LevelIntegrity {
			former = append(former, contact)
		} else {
			current = append(current, contact)
		}
	}
	ask(current, agentapi.Clients)
	ask(former, agentapi.FormerClients{})
	return clients
}
