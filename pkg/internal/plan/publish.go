package plan

import (
	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
)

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
