package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// This file revokes the credentials that have been replaced, once nothing depends on them.

// retireCredentials proposes no Wait, because a credential that is still in use holds nothing up.
func retireCredentials(o Observation) []Step {
	d := o.State
	if reported := o.reportedReplacements(); len(reported) > 0 && d.Level >= state.LevelIntegrity {
		var names []string
		for _, r := range reported {
			d, names = withReplacement(d, r), append(names, r.String())
		}
		return []Step{UpdateState{"these are to end once nothing uses them: " + strings.Join(slices.Compact(names), ", "), d}}
	}
	var ended []string
	for _, r := range d.Retiring() {
		if o.whyStillValid(r) != "" {
			continue
		}
		if r.Kind == state.CredentialBundle {
			d = d.WithEnrolment(d.Enrolment(r.Host).Revoked())
		} else {
			d = d.WithRetirement(state.Retirement{Credential: r.Credential, NotAfter: r.NotAfter, Revoked: true})
		}
		ended = append(ended, r.String())
	}
	before := len(d.Retirements)
	d = d.WithoutRetirements(func(r state.Retirement) bool {
		return d.Enrolment(r.Host).Gone || !r.NotAfter.IsZero() && o.now().After(r.NotAfter.Add(expiredFor))
	})
	switch {
	case len(ended) > 0:
		return []Step{UpdateState{"these are no longer used, and are revoked: " + strings.Join(ended, ", "), d}}
	case len(d.Retirements) < before:
		return []Step{UpdateState{"some replaced credentials have ended by other means", d}}
	}
	return nil
}

// expiredFor keeps a revocation well past the certificate's end, since the leader's clock may be ahead.
const expiredFor = 30 * 24 * time.Hour

// withReplacement keeps the consumers that the state knows of already, because each copy of a bundle knows only its own.
func withReplacement(d state.ClusterState, r state.Retirement) state.ClusterState {
	known, _ := d.Retirement(r.Credential)
	r.Consumers, r.Revoked = slices.Concat(known.Consumers, r.Consumers), false
	if r.Kind == state.CredentialIssuer {
		// The host has now done the rotation that it had missed.
		d = d.WithoutRetirements(func(old state.Retirement) bool { return old.Credential == state.Credential{Kind: r.Kind, Host: r.Host} })
	}
	return d.WithRetirement(r)
}

func (o Observation) reportedReplacements() (reported []state.Retirement) {
	for _, h := range o.Hosts {
		if o.ours(h) {
			reported = append(reported, slices.DeleteFunc(slices.Clone(h.Report.Replaced), o.State.Knows)...)
		}
	}
	return reported
}

// whyStillValid says in a clause why a credential cannot be revoked yet, or returns "".
func (o Observation) whyStillValid(r state.Retirement) string {
	d, unused := o.State, o.State.Timing().Unused()
	for _, cert := range r.Consumers {
		revoked := slices.ContainsFunc(d.Revocations, func(by state.Revocation) bool { return by.Covers(cert, false) })
		if o.now().Before(cert.NotAfter) && !revoked && (d.Root == "" || cert.Root == "" || cert.Root == d.Root) {
			return cert.Holds()
		}
	}
	switch {
	case r.Kind == state.CredentialIssuer && r.Key == "":
		return fmt.Sprintf(`%s has not confirmed a new one; run "etcdpivot certs rotate --issuers" again once it answers`, r.Host)
	case r.Token.ID != "" && d.Token(r.Token).Live(o.now()):
		return fmt.Sprintf(`it is the token %s, with which machines can still join; "etcdpivot token revoke %[1]s" ends that`, r.Token.ID)
	}

	var uses []state.Use
	var waiting string
	for _, name := range slices.DeleteFunc(d.ExpectedHosts(), func(name string) bool { return !d.Keeps(name) }) {
		h := o.Host(name)
		if !o.ours(h) {
			// Whoever was connected to a host that has been down for that long has had to go elsewhere.
			if h.Stalled < unused {
				waiting = name + " does not answer, and cannot say whether it is used"
			}
			continue
		}
		ports := [][]state.Use{h.Report.Uses}
		if h.Report.Member != nil {
			ports = append(ports, h.Report.Member.Uses)
		}
		for _, port := range ports {
			// A port that does not report on it has not watched it at all.
			use := state.Use{}
			if i := slices.IndexFunc(port, func(u state.Use) bool { return u.Credential == r.Credential }); i >= 0 {
				use = port[i]
			}
			uses = append(uses, use)
		}
	}
	if i := slices.IndexFunc(uses, func(u state.Use) bool { return u.Holder != "" }); i >= 0 {
		return uses[i].Holder
	}
	switch nodeConnected := o.count(func(s MemberState) bool { return s.Report != nil && s.Report.NodeAPIServer }) > 0; {
	case r.Kind == state.CredentialBundle && !nodeConnected:
		return `no node's kube-apiserver has connected yet; if none will, run "etcdpivot apply --revoke-bootstrap"`
	case waiting == "" && slices.ContainsFunc(uses, func(u state.Use) bool { return u.Idle < unused }):
		return "it is revoked once it has not been used for " + api.Duration(unused).String()
	}
	return waiting
}

func (o Observation) retiringStatuses() (statuses []api.RetiringStatus) {
	for _, r := range o.State.Retiring() {
		statuses = append(statuses, api.RetiringStatus{Host: r.Host, Credential: r.String(), Why: cmp.Or(o.whyStillValid(r), "it is being revoked")})
	}
	for _, r := range o.reportedReplacements() {
		if o.State.Level < state.LevelIntegrity {
			statuses = append(statuses, api.RetiringStatus{Host: r.Host, Credential: r.String(), Why: "the upgrade can still be rolled back, to a release that would accept it again"})
		}
	}
	return statuses
}

// ended is a credential that etcdpivot refuses, and that stock etcd would accept.
type ended struct{ id, what string }

// endedCredentials lists them. With all, it includes those that are yet to end.
func (o Observation) endedCredentials(all bool) (list []ended) {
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
		if !t.Live(o.now()) || all {
			list = append(list, ended{"token " + t.ID, "the token " + t.ID})
		}
	}
	return list
}

// withOutlived notes what the old root takes with it, as a rotation begins. That is left out if it would need a level that cannot be had.
func (o Observation) withOutlived(d state.ClusterState) state.ClusterState {
	noted := d
	noted.Outlived = nil
	for _, e := range o.endedCredentials(true) {
		noted.Outlived = append(noted.Outlived, e.id)
	}
	if o.riskOfRaisingLevel(noted) != nil {
		return d
	}
	return noted
}

// riskOfReviving refuses an ejection that would let a revoked credential in again.
func (o Observation) riskOfReviving() error {
	var revived []string
	for _, e := range o.endedCredentials(false) {
		if !slices.Contains(o.State.Outlived, e.id) {
			revived = append(revived, e.what)
		}
	}
	if len(revived) == 0 {
		return nil
	}
	return fmt.Errorf(`stock etcd knows of no revocation, and would accept %s again; first replace the root with "etcdpivot certs rotate --root"`, strings.Join(revived, ", "))
}
