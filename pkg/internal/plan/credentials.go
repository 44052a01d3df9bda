package plan

import (
	"bytes"
	"slices"
	"strings"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func (o Observation) withRevocation(r state.Revocation, admin bool) (state.ClusterState, error) {
	if r.Admin && !admin {
		return o.State, fail.Denied.Errorf("revoking admin certificates takes the admin bundle; point --assets at it")
	}
	return o.State.WithRevocation(r), nil
}

// withRootChange takes a rotation of the root one step further.
func (o Observation) withRootChange(c state.RootChange, admin bool) (d state.ClusterState, err error) {
	switch d = o.State; {
	case c.Prepare != nil:
		return o.withRootPrepared(*c.Prepare, admin)
	case d.Rotation == nil && (c.Finish || d.Root == c.Switch):
		return d, nil
	case c.Finish:
		err = o.riskOfFinishingRotation()
		// The replaced issuers have no certificate from the new root.
		d = d.WithoutRetirements(func(r state.Retirement) bool {
			return r.Kind == state.CredentialIssuer && r.Key != "" && r.Token.ID == ""
		})
		d.Rotation = nil
		return d, err
	case d.Rotation == nil || state.Fingerprint(d.Rotation.To) != c.Switch:
		return d, fail.Unsafe.Errorf("the hosts are not prepared for the root %.12s; run the command again", c.Switch)
	}
	// The tokens from before the rotation cannot connect any more, and the list should say so.
	if !d.Switched() {
		d = d.WithTokensRevoked()
	}
	d.Root = c.Switch
	return d, o.riskOfSwitchingRoot()
}

func (o Observation) withRootPrepared(r state.RootRotation, admin bool) (state.ClusterState, error) {
	d, to := o.State, state.Fingerprint(r.To)
	switch {
	case d.Rotation != nil && bytes.Equal(d.Rotation.To, r.To):
		r.From, r.Issuers = d.Rotation.From, slices.Concat(d.Rotation.Issuers, slices.DeleteFunc(r.Issuers, func(i state.RecertifiedIssuer) bool { return d.Rotation.Recertifies(i.Key) }))
	case d.Switched():
		return d, fail.Unsafe.Errorf(`the root has just been replaced; restart the clients, and run "etcdpivot certs rotate --root --finish" first`)
	case d.Root != "" && d.Root != state.Fingerprint(r.From):
		return d, fail.Unsafe.Errorf("this bundle's root is no longer the cluster's")
	case !d.Installed:
		return d, fail.Unsafe.Errorf("the install is not complete; wait for that, or render again into a new directory")
	case !admin:
		if err := o.checkConsent(to); err != nil {
			return d, err
		}
	case d.Rotation != nil:
		return d, fail.Unsafe.Errorf("another copy of the admin bundle has begun to replace the root; run the command there again, or if that copy is lost, see \"Admin bundle lost\" in docs/operate/recovery.md")
	}
	if d.Rotation == nil || !bytes.Equal(d.Rotation.To, r.To) {
		d = o.withOutlived(d)
	}
	d.Rotation = &r
	return d, nil
}

// checkConsent stands in for the admin bundle. It guards against a mistake on one node, and not against a host that has been broken into.
func (o Observation) checkConsent(root string) error {
	var lacking []string
	for _, n := range o.State.Config.Nodes {
		if h := o.Host(n.Name); !o.ours(h) || h.Report.Trust.Consent != root {
			lacking = append(lacking, n.Name)
		}
	}
	nodes := len(o.State.Config.Nodes)
	if missing := Majority(nodes) - (nodes - len(lacking)); missing > 0 {
		return fail.Locked.Errorf(`without the admin bundle, a new root takes the consent of %d of the %d nodes; run "etcdpivot certs consent %s" as root on %d of %s, and then this command again`,
			Majority(nodes), nodes, root, missing, strings.Join(lacking, ", "))
	}
	return nil
}

// ReadyForRoot reports whether the host accepts the rotation's new root, and presents a chain to it.
func (o Observation) ReadyForRoot(h Host) bool {
	root := state.Fingerprint(o.State.Rotation.To)
	return o.ours(h) && slices.Contains(h.Report.Trust.Accepts, root) && slices.Contains(h.Report.Trust.Presents, root)
}

// riskOfSwitchingRoot lets only hosts that are off be shut out, and those only if the rest are a quorum.
func (o Observation) riskOfSwitchingRoot() error {
	for _, h := range o.Hosts {
		if h.Report != nil && o.State.Keeps(h.Name) && !o.ReadyForRoot(h) {
			return fail.Locked.Errorf("%s is not ready for the new root; run the command again", h.Name)
		}
	}
	if ready := o.count(func(s MemberState) bool { return !s.Learner && s.Healthy && o.ReadyForRoot(s.Host) }); ready < Majority(len(o.Voters())) {
		return fail.Locked.Errorf("only %d of %d voters are ready for the new root, which is no quorum", ready, len(o.Voters()))
	}
	return nil
}

// riskOfFinishingRotation waits for the restarts, because etcd checks the peers that it dials against the roots that it was started with.
func (o Observation) riskOfFinishingRotation() error {
	if !o.State.Switched() {
		return fail.Unsafe.Errorf(`the old root is still accepted; run "etcdpivot certs rotate --root" to its end first`)
	}
	for _, s := range o.MemberStates() {
		if s.Report != nil && !slices.Contains(s.Report.Roots, o.State.Root) {
			return fail.Locked.Errorf("the member on %s has yet to be restarted with the new root (%s)", s.Name, Next(o))
		}
	}
	if s, away := o.findMember(o.returning); away {
		return fail.Locked.Errorf("%s", o.describe(s.Host))
	}
	return nil
}

// outdatedRoots reports whether the member was started with other roots than its host is left with after a switch.
func (o Observation) outdatedRoots(s MemberState) bool {
	only := []string{o.State.Root}
	return s.Report != nil && (o.State.Rotation == nil || o.State.Switched()) && slices.Equal(s.Host.Report.Trust.Accepts, only) && !slices.Equal(s.Report.Roots, only)
}

func (o Observation) rotationStage() api.RootRotation {
	switch {
	case o.State.Switched():
		return api.RotationSwitched
	case o.State.Rotation != nil:
		return api.RotationPrepared
	}
	return ""
}
