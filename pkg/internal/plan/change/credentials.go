package change

import (
	"fmt"

	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func init() {
	register[AddToken]("addToken")
	register[RevokeToken]("revokeToken")
	register[Revoke]("revoke")
}

// AddToken registers a token with which machines join.
type AddToken state.Token

func (AddToken) scope() scope                         { return recorded }
func (t AddToken) describe(state.ClusterState) string { return "the token " + t.ID + " has been made" }
func (t AddToken) apply(d *draft) error               { return d.putToken(d.to.Token(state.Token(t))) }

// RevokeToken revokes a token, whether or not it is registered.
type RevokeToken state.Token

func (RevokeToken) scope() scope                         { return recorded }
func (t RevokeToken) describe(state.ClusterState) string { return "the token " + t.ID + " is revoked" }
func (t RevokeToken) apply(d *draft) error {
	known := d.to.Token(state.Token(t))
	known.Revoked = true
	return d.putToken(known)
}

func (d *draft) putToken(t state.Token) error {
	if err := d.requireAdmin("making or revoking a token"); err != nil {
		return err
	}
	if d.to.Config.Replicas == 0 {
		return state.ErrNoReplicas
	}
	d.to = d.to.WithToken(t, d.o.Now())
	return nil
}

// Revoke revokes the certificates of a consumer, or the other admin certificates.
type Revoke state.Revocation

func (Revoke) scope() scope { return recorded }
func (r Revoke) describe(state.ClusterState) string {
	if r.Admin {
		return "the other admin certificates are revoked"
	}
	return fmt.Sprintf("the certificates of %q are revoked", r.Name)
}
func (r Revoke) apply(d *draft) error {
	if err := d.requireAdmin("revoking admin certificates"); err != nil && r.Admin {
		return err
	}
	d.to = d.to.WithRevocation(state.Revocation(r))
	return nil
}
