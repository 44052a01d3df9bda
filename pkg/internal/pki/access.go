package pki

import (
	"cmp"
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Check decides whether an identity from a valid chain is let in.
type Check func(Identity) error

// AnyHost accepts every host of the cluster.
func AnyHost(Identity) error { return nil }

// Access decides by a cluster state who is let in.
type Access state.Access

// AccessOf extracts it from a state.
func AccessOf(d state.ClusterState) Access { return Access(d.Access()) }

func (a Access) enrolment(host string) (found state.Enrolment) {
	for _, e := range a.Hosts {
		if e.Name == host {
			return e
		}
	}
	return found
}

// Check refuses what is revoked or of a former root, and the holder of a token that the cluster has not enrolled.
func (a Access) Check(id Identity) error {
	if err := cmp.Or(a.CheckRevoked(id), a.CheckRoot(id)); err != nil || id.Key == a.enrolment(id.Host).Key || id.Key == "" {
		return err
	}
	// This is not Denied, on which a host would retire: the state that enrols it may not have come here yet.
	return fail.NotYet.Errorf("%s has a token's certificate, but is not known here to have joined with it", id.Host)
}

// CheckRevoked is Check for a command or a gateway, whose state may be too old to list the hosts that have joined by token, or the root.
func (a Access) CheckRevoked(id Identity) error {
	covers := func(r state.Revocation) bool { return r.Covers(id.Leaf, id.Role == RoleAdmin) }
	switch {
	case id.IssuerGeneration < a.enrolment(id.Host).IssuerGeneration:
		return fail.Denied.Errorf("the bundle of %s has been revoked; \"etcdpivot apply\" writes a node a new one, with --reissue if it is still in the config", id.Host)
	case id.Role == RoleAdmin && slices.ContainsFunc(a.Revocations, covers):
		return fail.Denied.Errorf(`this admin certificate has been revoked; "etcdpivot certs rotate --admin" makes a new one from the root's key`)
	case id.Consumer && slices.ContainsFunc(a.Revocations, covers):
		return fail.Denied.Errorf(`the certificate of %q has been revoked; "etcdpivot certs issue" makes a new one`, id.Leaf.Name)
	}
	return a.checkRetired(id)
}

func (a Access) checkRetired(id Identity) error {
	i := slices.IndexFunc(a.Retired, func(c state.Credential) bool { return c.Covers(id.Leaf) })
	switch {
	case i < 0:
		return nil
	case id.Host == "":
		return fail.Denied.Errorf(`%s has been revoked; "etcdpivot certs rotate --admin" makes a new one from the root's key`, a.Retired[i])
	case a.Retired[i].Kind == state.CredentialLeaf && !slices.ContainsFunc(a.Retired, func(c state.Credential) bool { return c.Key == id.IssuerKey }):
		// This is not Denied, on which a host would retire. One that was reinstalled from its bundle only needs new keys.
		return fail.Stale.Errorf("%s has been revoked", a.Retired[i])
	}
	return fail.Denied.Errorf(`this issuer of %s has been replaced and revoked; "etcdpivot apply --reissue %[1]s" writes that node a new bundle`, id.Host)
}

// CheckRoot refuses a chain to a root that has been replaced. New connections fail before this, once the host's files lack that root.
// A host's own connections from before the rotation stay open, since their issuer is the same under the new root.
func (a Access) CheckRoot(id Identity) error {
	if a.Root == "" || id.Leaf.Root == a.Root || a.Rotation != nil && id.Leaf.Root == state.Fingerprint(a.Rotation.To) || !id.Consumer && a.Rotation.Recertifies(id.IssuerKey) {
		return nil
	}
	return fail.NotYet.Errorf("the certificate's root has been replaced")
}
