package change

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/quorum"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func withRevocation(o view.Observation, r state.Revocation, admin bool) (state.ClusterState, error) {
	if r.Admin && !admin {
		return o.State, fail.Denied.Errorf("revoking admin certificates takes the admin bundle; point --assets at it")
	}
	return o.State.WithRevocation(r), nil
}

// withRootChange takes a rotation of the root one step further.
func withRootChange(o view.Observation, c state.RootChange, admin bool) (d state.ClusterState, err error) {
	switch d = o.State; {
	case c.Prepare != nil:
		return withRootPrepared(o, *c.Prepare, admin)
	case d.Rotation == nil && (c.Finish || d.Root == c.Switch):
		return d, nil
	case c.Finish:
		err = riskOfFinishingRotation(o)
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
	return d, riskOfSwitchingRoot(o)
}

func withRootPrepared(o view.Observation, r state.RootRotation, admin bool) (state.ClusterState, error) {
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
		if err := checkConsent(o, to); err != nil {
			return d, err
		}
	case d.Rotation != nil:
		return d, fail.Unsafe.Errorf("another copy of the admin bundle has begun to replace the root; run the command there again, or if that copy is lost, see \"Admin bundle lost\" in docs/operate/recovery.md")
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
		return fail.Locked.Errorf(`without the admin bundle, a new root takes the consent of %d of the %d nodes; run "etcdpivot certs consent %s" as root on %d of %s, and then this command again`,
			quorum.Majority(nodes), nodes, root, missing, strings.Join(lacking, ", "))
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
	if ready := o.Count(func(s view.MemberState) bool { return !s.Learner && s.Healthy && view.ReadyForRoot(o, s.Host) }); ready < quorum.Majority(len(o.Voters())) {
		return fail.Locked.Errorf("only %d of %d voters are ready for the new root, which is no quorum", ready, len(o.Voters()))
	}
	return nil
}

// riskOfFinishingRotation waits for the restarts, because etcd checks the peers that it dials against the roots that it was started with.
func riskOfFinishingRotation(o view.Observation) error {
	if !o.State.Switched() {
		return fail.Unsafe.Errorf(`the old root is still accepted; run "etcdpivot certs rotate --root" to its end first`)
	}
	for _, s := range o.MemberStates() {
		if s.Report != nil && !slices.Contains(s.Report.Roots, o.State.Root) {
			return fail.Locked.Errorf("the member on %s has yet to be restarted with the new root (%s)", s.Name, plan.Next(o))
		}
	}
	if s, away := o.FindMember(o.Returning); away {
		return fail.Locked.Errorf("%s", o.Describe(s.Host))
	}
	return nil
}

// ended is a credential that etcdpivot refuses, and that stock etcd would accept.
type ended struct{ id, what string }

// endedCredentials lists them. With all, it includes those that are yet to end.
func endedCredentials(o view.Observation, all bool) (list []ended) {
	d := o.State
	for _, r := range d.Revocations {
		what := fmt.Sprintf("the certificates of %q", r.Name)
		if r.Admin {
			what = "former admin certificates"
		}
		list = append(list, ended{what + " until " + r.Until.UTC().Format(time.RFC3339Nano), what})
	}
	for _, e := range d.Hosts {
		if all && e.Name == api.BootstrapName && !e.Gone {
			e = e.Revoked()
		}
		if e.IssuerGeneration > 1 {
			list = append(list, ended{fmt.Sprint(e.Name, " before generation ", e.IssuerGeneration), "a former bundle of " + e.Name})
		}
	}
	for _, r := range d.Retirements {
		if r.Revoked || all {
			list = append(list, ended{r.Key, r.String()})
		}
	}
	for _, t := range d.Tokens {
		if !t.Live(o.Now()) || all {
			list = append(list, ended{"token " + t.ID, "the token " + t.ID})
		}
	}
	return list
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

// riskOfReviving refuses an ejection that would let a revoked credential in again.
func riskOfReviving(o view.Observation) error {
	var revived []string
	for _, e := range endedCredentials(o, false) {
		if !slices.Contains(o.State.Outlived, e.id) {
			revived = append(revived, e.what)
		}
	}
	if len(revived) == 0 {
		return nil
	}
	return fmt.Errorf(`stock etcd knows of no revocation, and would accept %s again; first replace the root with "etcdpivot certs rotate --root"`, strings.Join(revived, ", "))
}
