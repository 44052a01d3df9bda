package clientport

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

// FollowRetiring has each kube-apiserver that connected with a replaced certificate connect again, and so read the new one.
func (p *Port) FollowRetiring(before, now []state.Retirement) {
	for _, r := range now {
		known := slices.ContainsFunc(before, func(old state.Retirement) bool { return old.Credential == r.Credential })
		if known || r.Kind == state.CredentialBundle {
			continue
		}
		for _, peer := range p.peers() {
			if id := peer.Identity; usesEtcd(peer) && !id.Consumer && id.Role == pki.RoleClient && r.Covers(id.Leaf) {
				// It fails only if a drain has sent them away already.
				_ = p.clients.shed(p.clients.groupOf(peer.From))
			}
		}
	}
}

// noteUse is called when a connection to the client port begins and when it ends. A gateway's probes are no use:
// it presents the new certificate by itself, and on the bootstrap host it may run on for ever with nobody behind it.
func (s *Service) noteUse(peer *pki.Peer) {
	if peer.Protocol != "h2" {
		return
	}
	if id := peer.Identity; id.Role == pki.RoleClient && !id.Consumer && id.Host != api.BootstrapName {
		s.nodeAPIServer.Store(true)
	}
	for _, r := range s.cfg.Member.Policy().Retiring {
		if s.dependsOn(r.Credential, peer) {
			s.usedCredentials.Touch(r.Credential)
		}
	}
}

// dependsOn also counts a client behind a host's gateway, which needs that host's bundle.
func (s *Service) dependsOn(c state.Credential, peer *pki.Peer) bool {
	return peer.Protocol == "h2" && (c.Covers(peer.Identity.Leaf) || c.Kind == state.CredentialBundle && s.gateways.hostAt(peer.From) == c.Host)
}

// holderOf says what keeps a credential from being revoked, or returns "".
func (s *Service) holderOf(c state.Credential, connected []*pki.Peer) string {
	for _, peer := range connected {
		if s.dependsOn(c, peer) {
			return fmt.Sprintf("%q is connected with it from %s", peer.Identity.Leaf.Name, peer.From)
		}
	}
	for _, seen := range s.sightings.list() {
		// The previous release did not record which of a host's issuers signed a certificate.
		if c.Kind == state.CredentialIssuer {
			seen.IssuerKey = cmp.Or(seen.IssuerKey, c.Key)
		}
		if c.Covers(seen.Certificate) && fault.Now().Before(seen.NotAfter) && s.cfg.Member.Check(pki.IdentityOf(seen)) == nil {
			return seen.Holds()
		}
	}
	return ""
}
