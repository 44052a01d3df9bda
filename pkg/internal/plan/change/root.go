package change

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/quorum"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func init() { register[RotateRoot]("root") }

// RotateRoot takes a rotation of the root one stage further. One of its fields is set.
type RotateRoot struct {
	// Prepare begins the rotation, or adds issuers to it.
	Prepare *state.RootRotation `json:"prepare,omitempty"`
	// Switch is the fingerprint of the new root, which alone is accepted from then on.
	Switch string `json:"switch,omitempty"`
	// Finish has the hosts stop presenting the old chain.
	Finish bool `json:"finish,omitempty"`
}

func (RotateRoot) scope() scope { return recorded }
func (r RotateRoot) describe(state.ClusterState) string {
	switch {
	case r.Prepare != nil:
		return fmt.Sprintf("the root %.12s is accepted too", state.Fingerprint(r.Prepare.To))
	case r.Finish:
		return "the old root's chain is no longer presented"
	}
	return fmt.Sprintf("only the root %.12s is accepted", r.Switch)
}
func (r RotateRoot) apply(d *draft) (err error) {
	switch to := &d.to; {
	case r.Prepare != nil:
		d.to, err = withRootPrepared(d.o, *r.Prepare, d.admin)
		return err
	case to.Rotation == nil && (r.Finish || to.Root == r.Switch):
		return nil
	case r.Finish:
		// The replaced issuers have no certificate from the new root.
		*to = to.WithoutRetirements(func(old state.Retirement) bool {
			return old.Kind == state.CredentialIssuer && old.Key != "" && old.Token.ID == ""
		})
		to.Rotation = nil
		return riskOfFinishingRotation(d.o)
	case to.Rotation == nil || state.Fingerprint(to.Rotation.To) != r.Switch:
		return fail.Unsafe.Errorf("the hosts are not prepared for the root %.12s; run the command again", r.Switch)
	case !to.Switched():
		// The tokens from before the rotation cannot connect any more, and the list should say so.
		*to = to.WithTokensRevoked()
	}
	d.to.Root = r.Switch
	return riskOfSwitchingRoot(d.o)
}

func withRootPrepared(o view.Observation, r state.RootRotation, admin bool) (state.ClusterState, error) {
	d, to := o.State, state.Fingerprint(r.To)
	switch {
	case d.Rotation != nil && bytes.Equal(d.Rotation.To, r.To):
		r.From, r.Issuers = d.Rotation.From, slices.Concat(d.Rotation.Issuers, slices.DeleteFunc(r.Issuers, func(i state.RecertifiedIssuer) bool { return d.Rotation.Recertifies(i.Key) }))
	case d.Switched():
		return d, problem.FinishRotationFirst.New("the root has just been replaced")
	case d.Root != "" && d.Root != state.Fingerprint(r.From):
		return d, fail.Unsafe.Errorf("this bundle's root is no longer the cluster's")
	case !d.Installed:
		return d, fail.Unsafe.Errorf("the install is not complete; wait for that, or begin a new cluster")
	case !admin:
		if err := checkConsent(o, to); err != nil {
			return d, err
		}
	case d.Rotation != nil:
		return d, problem.OtherRotation.New("another copy of the admin bundle has begun to replace the root")
	}
	if d.Rotation == nil || !bytes.Equal(d.Rotation.To, r.To) {
		d = withOutlived(o, d)
	}
	d.Rotation = &r
	return d, nil
}

// checkConsent stands in for the admin bundle. It guards against a mistake on one node, and not against a host that has been broken into.
func checkConsent(o view.Observation, root string) error {
	var lacking []string
	for _, n := range o.State.Config.Nodes {
		if h := o.Host(n.Name); !o.Ours(h) || h.Report.Trust.Consent != root {
			lacking = append(lacking, n.Name)
		}
	}
	nodes := len(o.State.Config.Nodes)
	if missing := quorum.Majority(nodes) - (nodes - len(lacking)); missing > 0 {
		return problem.RootNeedsConsent.New("without the admin bundle, a new root requires the consent of %d of the %d nodes, and so of %d of %s",
			quorum.Majority(nodes), nodes, missing, strings.Join(lacking, ", ")).With(root)
	}
	return nil
}

// riskOfSwitchingRoot lets only hosts that are off be shut out, and those only if the rest are a quorum.
func riskOfSwitchingRoot(o view.Observation) error {
	for _, h := range o.Hosts {
		if h.Report != nil && o.State.Keeps(h.Name) && !view.ReadyForRoot(o, h) {
			return fail.Locked.Errorf("%s is not ready for the new root; run the command again", h.Name)
		}
	}
	ready := view.VotesBy(o, func(s view.MemberState) bool { return s.Healthy && view.ReadyForRoot(o, s.Host) })
	if !ready.Holds() {
		return fail.Locked.Errorf("only %d of %d voters are ready for the new root, which is no quorum", ready.Up(), len(ready))
	}
	return nil
}

// riskOfFinishingRotation waits for the restarts, because etcd checks the peers that it dials against the roots that it was started with.
func riskOfFinishingRotation(o view.Observation) error {
	if !o.State.Switched() {
		return problem.SwitchRootFirst.New("the old root is still accepted")
	}
	for _, s := range o.MemberStates() {
		if s.Report != nil && !slices.Contains(s.Report.Roots, o.State.Root) {
			return fail.Locked.Errorf("the member on %s has yet to be restarted with the new root (%s)", s.Name, plan.Next(o))
		}
	}
	if s, away := o.FindMember(o.Returning); away {
		return fail.Locked.Wrap(o.Diagnose(s.Host))
	}
	return nil
}

// withOutlived notes what the old root takes with it, as a rotation begins. That is left out if it would need a level that cannot be had.
func withOutlived(o view.Observation, d state.ClusterState) state.ClusterState {
	noted := d
	noted.Outlived = nil
	for _, e := range endedCredentials(o, true) {
		noted.Outlived = append(noted.Outlived, e.id)
	}
	if plan.RiskOfRaisingLevel(o, noted) != nil {
		return d
	}
	return noted
}
