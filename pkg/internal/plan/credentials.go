package plan

import (
	"slices"
	"strings"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// This file revokes the credentials that have been replaced, once nothing depends on them.

// retireCredentials proposes no Wait, because a credential that is still in use holds nothing up.
func retireCredentials(o view.Observation) []Step {
	d := o.State
	if reported := view.ReportedReplacements(o); len(reported) > 0 && d.Level >= state.LevelIntegrity {
		var names []string
		for _, r := range reported {
			d, names = withReplacement(d, r), append(names, r.String())
		}
		return []Step{UpdateState{"these are to end once nothing uses them: " + strings.Join(slices.Compact(names), ", "), d}}
	}
	var ended []string
	for _, r := range d.Retiring() {
		if view.WhyStillValid(o, r) != "" {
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
		return d.Enrolment(r.Host).Gone || !r.NotAfter.IsZero() && o.Now().After(r.NotAfter.Add(expiredFor))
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
