package pki_test

import (
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// A handshake goes by the host's files. This check alone ends the connections that were open at the switch.
func TestASwitchEndsTheOldRootsCertificatesButNotTheRecertifiedHosts(t *testing.T) {
	rotation := &state.RootRotation{From: []byte("old"), To: []byte("new"), Issuers: []state.RecertifiedIssuer{{Key: "cp-1"}}}
	old, next := state.Certificate{Root: state.Fingerprint(rotation.From)}, state.Certificate{Root: state.Fingerprint(rotation.To)}
	prepared, switched := pki.Access{Rotation: rotation}, pki.Access{Root: next.Root, Rotation: rotation}
	for name, c := range map[string]struct {
		id    pki.Identity
		stays bool
	}{
		"the old admin":           {pki.Identity{Role: pki.RoleAdmin, Leaf: old}, false},
		"a consumer from a host":  {pki.Identity{Role: pki.RoleClient, IssuerKey: "cp-1", Consumer: true, Leaf: old}, false},
		"a host that was missed":  {pki.Identity{Role: pki.RoleHost, IssuerKey: "cp-2", Leaf: old}, false},
		"a recertified host":      {pki.Identity{Role: pki.RoleHost, IssuerKey: "cp-1", Leaf: old}, true},
		"the new root's consumer": {pki.Identity{Role: pki.RoleClient, Consumer: true, Leaf: next}, true},
	} {
		if before, after := prepared.CheckRoot(c.id), switched.CheckRoot(c.id); before != nil || (after == nil) != c.stays {
			t.Errorf("%s gets %v before the switch, and %v after it", name, before, after)
		}
	}
}
