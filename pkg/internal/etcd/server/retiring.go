package server

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// This file has the member's part in ending replaced credentials: who still uses them, and moving its own clients to the new ones.

// followRetiring has each kube-apiserver that connected with a replaced certificate connect again, and so read the new one.
func (m *member) followRetiring(before, now []state.Retirement) {
	port := m.openPort()
	for _, r := range now {
		known := slices.ContainsFunc(before, func(old state.Retirement) bool { return old.Credential == r.Credential })
		if known || port == nil || r.Kind == state.CredentialBundle {
			continue
		}
		for _, peer := range port.listener.Peers() {
			if id := peer.Identity; usesEtcd(peer) && !id.Consumer && id.Role == pki.RoleClient && r.Covers(id.Leaf) {
				port.clients.shed(port.clients.groupOf(peer.From))
			}
		}
	}
}

// isOwnLink reports whether a connection to the peer port is a member's own, and only its certificate has been replaced since.
// Cutting a raft stream would lose the proposals in it, and the member presents the new certificate when it next connects.
func (c *child) isOwnLink(peer *pki.Peer) bool {
	m, access := c.running.Load(), pki.Access(c.access.current())
	access.Retired = nil
	return m != nil && peer.Identity.Role == pki.RoleHost && access.Check(peer.Identity) == nil &&
		slices.ContainsFunc(m.members(), func(v state.Member) bool { return v.Address == peer.From && v.Name == peer.Identity.Host })
}

// noteUse is called when a connection to the client port begins and when it ends. A gateway's probes are no use:
// it presents the new certificate by itself, and on the bootstrap host it may run on for ever with nobody behind it.
func (m *member) noteUse(peer *pki.Peer) {
	if peer.Protocol != "h2" {
		return
	}
	if id := peer.Identity; id.Role == pki.RoleClient && !id.Consumer && id.Host != api.BootstrapName {
		m.nodeAPIServer.Store(true)
	}
	for _, r := range m.policy.Load().Retiring {
		if m.dependsOn(r.Credential, peer) {
			m.usedCredentials.Touch(r.Credential)
		}
	}
}

// dependsOn also counts a client behind a host's gateway, which needs that host's bundle.
func (m *member) dependsOn(c state.Credential, peer *pki.Peer) bool {
	return peer.Protocol == "h2" && (c.Covers(peer.Identity.Leaf) || c.Kind == state.CredentialBundle && m.gateways.hostAt(peer.From) == c.Host)
}

func (m *member) uses() []state.Use {
	return m.usedCredentials.Report(m.policy.Load().Retiring, m.holderOf)
}

// holderOf says what keeps a credential from being revoked, or returns "".
func (m *member) holderOf(c state.Credential) string {
	for _, peer := range m.clientPeers() {
		if m.dependsOn(c, peer) {
			return fmt.Sprintf("%q is connected with it from %s", peer.Identity.Leaf.Name, peer.From)
		}
	}
	for _, seen := range m.sightings.list() {
		// The previous release did not record which of a host's issuers signed a certificate.
		if c.Kind == state.CredentialIssuer {
			seen.IssuerKey = cmp.Or(seen.IssuerKey, c.Key)
		}
		if c.Covers(seen.Certificate) && fault.Now().Before(seen.NotAfter) && m.check(pki.IdentityOf(seen)) == nil {
			return seen.Holds()
		}
	}
	return ""
}
