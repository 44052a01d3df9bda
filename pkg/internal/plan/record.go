package plan

import (
	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// shareState comes first, so that no host is given a step from a config that it has not seen.
func shareState(o Observation) []Step {
	var steps []Step
	for _, h := range o.Hosts {
		if h.Report != nil && /* guard: outdated-host */ o.State.Newer(h.Report.EffectiveState()) {
			steps = append(steps, ShareState{h.Name})
		}
	}
	return steps
}

// listed reports whether the host is in the config, or is the standby.
func (o Observation) listed(name string) bool {
	_, listed := o.State.Config.Host(name)
	return listed || o.State.Keeps(name)
}

// departed reports whether the host is neither listed nor a member.
func (o Observation) departed(name string) bool {
	if o.listed(name) {
		return false
	}
	_, member := o.MemberOn(name)
	return /* guard: still-member */ !member
}

// recordFacts saves in the cluster state the observations that could not be made again later.
func recordFacts(o Observation) []Step {
	d := o.State
	if d.Restore != nil {
		what := "the cluster has been restored on " + d.Restore.Host
		d.Restore = nil
		return []Step{UpdateState{what, d}}
	}
	if d.MayPause && !o.alarmed(state.NoSpace) {
		d.MayPause = false
		return []Step{UpdateState{"service may no longer be paused, since NOSPACE is lifted", d}}
	}
	if _, p, _ := o.publisher(); o.awaitsFirstPublication() && p.Published != nil {
		d.Published = true
		return []Step{UpdateState{"the Endpoints exist", d}}
	}
	for _, h := range o.Hosts {
		e := d.Enrolment(h.Name)
		switch addresses := d.Addresses(h.Name); {
		case o.departed(h.Name) && (o.in(h, state.Retired) || h.Stalled >= deadAfter):
			if o.ours(h) && /* guard: stop-publishing */ h.Report.Publisher.Assigned != nil {
				if o.publicationPending() {
					continue
				}
				// Stop it first: once revoked it could not be told to stop, and would overwrite the next publisher.
				return []Step{Publish{Host: h.Name}}
			}
			// Waiting for Retired lets the host confirm its removal while its certificate is still accepted.
			return []Step{UpdateState{h.Name + " is gone, and revoke its bundle", d.WithEnrolment(e.Revoked())}}
		case o.listed(h.Name) && o.ours(h) && (len(addresses) == 0 || addresses[0] != h.Address):
			e.Address = h.Address
			return []Step{UpdateState{h.Name + " is at " + h.Address.String(), d.WithEnrolment(e)}}
		}
	}
	// The bootstrap host exits on Complete, and may be the only one that can publish its own removal.
	if _, member := o.MemberOn(api.BootstrapName); !d.Installed && /* guard: bootstrap-gone */ !member && o.fullyServing() &&
		(d.Config.HasBootstrapHost() || !o.awaitsFirstPublication()) && /* guard: published */ !o.publicationPending() {
		if o.count(o.unnamed) > 0 {
			return nil
		}
		d.Installed = true
		return []Step{UpdateState{"the install is complete", d}}
	}
	return nil
}
