package plan

import (
	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// shareState comes first, so that no host is given a step from a config that it has not seen.
func shareState(o view.Observation) []Step {
	var steps []Step
	for _, h := range o.Hosts {
		if h.Report != nil && /* guard: outdated-host */ o.State.Newer(h.Report.EffectiveState()) {
			steps = append(steps, ShareState{h.Name})
		}
	}
	return steps
}

// recordFacts saves in the cluster state the observations that could not be made again later.
func recordFacts(o view.Observation) []Step {
	d := o.State
	if d.Restore != nil {
		what := "the cluster has been restored on " + d.Restore.Host
		d.Restore = nil
		return []Step{UpdateState{what, d}}
	}
	if d.MayPause && !o.Alarmed(state.NoSpace) {
		d.MayPause = false
		return []Step{UpdateState{"service may no longer be paused, since NOSPACE is lifted", d}}
	}
	if _, p, _ := view.ChoosePublisher(o); view.AwaitsFirstPublication(o) && p.Published != nil {
		d.Published = true
		return []Step{UpdateState{"the Endpoints exist", d}}
	}
	for _, h := range o.Hosts {
		e := d.Enrolment(h.Name)
		switch addresses := d.Addresses(h.Name); {
		case view.Departed(o, h.Name) && (o.In(h, state.Retired) || h.Stalled >= view.DeadAfter):
			if o.Ours(h) && /* guard: stop-publishing */ h.Report.Publisher.Assigned != nil {
				if view.PublicationPending(o) {
					continue
				}
				// Stop it first: once revoked it could not be told to stop, and would overwrite the next publisher.
				return []Step{Publish{Host: h.Name}}
			}
			// Waiting for Retired lets the host confirm its removal while its certificate is still accepted.
			return []Step{UpdateState{h.Name + " is gone, and revoke its bundle", d.WithEnrolment(e.Revoked())}}
		case view.IsListed(o, h.Name) && o.Ours(h) && (len(addresses) == 0 || addresses[0] != h.Address):
			e.Address = h.Address
			return []Step{UpdateState{h.Name + " is at " + h.Address.String(), d.WithEnrolment(e)}}
		}
	}
	// The bootstrap host exits on Complete, and may be the only one that can publish its own removal.
	if _, member := o.MemberOn(api.BootstrapName); !d.Installed && /* guard: bootstrap-gone */ !member && o.FullyServing() &&
		(d.Config.HasBootstrapHost() || !view.AwaitsFirstPublication(o)) && /* guard: published */ !view.PublicationPending(o) {
		if o.Count(func(s view.MemberState) bool { return unnamed(o, s) }) > 0 {
			return nil
		}
		d.Installed = true
		return []Step{UpdateState{"the install is complete", d}}
	}
	return nil
}

func publish(o view.Observation) []Step {
	if !o.State.Config.Publish.On() {
		return nil
	}
	if other, ok := view.OtherPublisher(o); ok {
		return []Step{Publish{Host: other}}
	}
	name, p, able := view.ChoosePublisher(o)
	// If no member serves, the last addresses are the best guess, so the Endpoints are never emptied.
	if want := view.EndpointSet(o); able && /* guard: not-empty */ len(want.Serving) > 0 && !want.Equal(p.Assigned) {
		return []Step{Publish{Host: name, Endpoints: want}}
	}
	if c := view.Published(o); c.Status != api.True && (able || !o.State.Installed) {
		return waitf("%s", c.Message)
	}
	return nil
}
