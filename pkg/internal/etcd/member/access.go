package member

import (
	"context"
	"slices"
	"sync"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/quorum"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state/timing"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

// access is the newest word on who is let in, from the agent or from another member.
type access struct {
	mu     sync.Mutex
	newest state.Access
	// confirmed means that a majority of the voters have been asked since the start. The member's portMu guards it.
	confirmed bool
}

func (a *access) current() state.Access {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.newest
}

func (a *access) learn(heard state.Access) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if heard.Newer(a.newest) || !a.newest.Cluster.Known() {
		a.newest = heard
	}
}

// follow is learn for the agent's word, which counts even when the host has gone over to another cluster.
func (a *access) follow(own state.Access) {
	a.mu.Lock()
	if own.Cluster.Lineage != a.newest.Cluster.Lineage {
		a.newest = state.Access{}
	}
	a.mu.Unlock()
	a.learn(own)
}

// Check refuses a certificate that has been revoked.
func (c *child) Check(id pki.Identity) error { return pki.Access(c.access.current()).Check(id) }

// Policy returns the newest that the agent has sent.
func (c *child) Policy() *process.Policy { return c.policy.Load() }

func (c *child) tlsPolicy() api.TLS { return c.policy.Load().TLS }

func (c *child) cutRevoked() {
	c.peer.listener.CutRevoked()
	if m := c.running.Load(); m != nil {
		if port := m.openPort(); port != nil {
			port.CutRevoked()
		}
	}
}

// confirmAccess keeps a member that was off from letting in what was revoked meanwhile. A majority of the voters have every
// revocation, so one of any majority does. It asks over the peer port, which works whenever there is a quorum.
func (m *member) confirmAccess(ctx context.Context) bool {
	// Stock members cannot be asked, and nothing is revoked during a migration.
	if m.access.confirmed || m.migration() != nil {
		return true
	}
	var others []agentapi.Contact
	for _, v := range m.members() {
		if !v.Learner && v.ID != api.ID(m.etcd.MemberID()) {
			others = append(others, agentapi.Contact{Where: v.Address.String()})
		}
	}
	ctx, cancel := context.WithTimeout(ctx, timing.Of(m.settings.Timing).Proof())
	defer cancel()
	missing := quorum.Majority(len(others)+1) - 1
	for answer := range agentapi.AskAll(ctx, m.peers, others, agentapi.Access, rpc.None{}) {
		if answer.Err == nil {
			m.access.learn(answer.Reply)
			missing--
		}
		if missing <= 0 {
			break
		}
	}
	m.cutRevoked()
	m.access.confirmed = missing <= 0
	return m.access.confirmed
}

// isOwnLink reports whether a connection to the peer port is a member's own, and only its certificate has been replaced since.
// Cutting a raft stream would lose the proposals in it, and the member presents the new certificate when it next connects.
func (c *child) isOwnLink(peer *pki.Peer) bool {
	m, access := c.running.Load(), pki.Access(c.access.current())
	access.Retired = nil
	return m != nil && peer.Identity.Role == pki.RoleHost && access.Check(peer.Identity) == nil &&
		slices.ContainsFunc(m.members(), func(v state.Member) bool { return v.Address == peer.From && v.Name == peer.Identity.Host })
}
