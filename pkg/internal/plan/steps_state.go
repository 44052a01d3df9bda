package plan

import (
	"cmp"
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// ShareState sends a host the newest cluster state.
type ShareState struct{ Host string }

func (s ShareState) String() string                { return "send the newest config to " + s.Host }
func (ShareState) Kind() string                    { return "Share" }
func (s ShareState) risk(o view.Observation) error { return o.TooOld(o.Host(s.Host)) }
func (s ShareState) predict(o *view.Observation) {
	o.Update(s.Host, func(r *state.Report) { r.State, r.Unsaved = o.State, nil })
}

// UpdateState replaces the cluster state on a majority of the voters.
type UpdateState struct {
	What string
	To   state.ClusterState
}

func (s UpdateState) String() string { return "record that " + s.What }
func (UpdateState) Kind() string     { return "Amend" }
func (s UpdateState) risk(o view.Observation) error {
	return cmp.Or(RiskOfUpdatingState(o), RiskOfRaisingLevel(o, s.To))
}
func (s UpdateState) predict(o *view.Observation) {
	o.State = s.To
	o.State.Level = s.To.LevelNeeded()
	o.Hosts = slices.DeleteFunc(o.Hosts, func(h view.Host) bool { return s.To.Enrolment(h.Name).Gone })
}

// Publish makes a host keep the published objects at Endpoints, or stop publishing if that is nil.
type Publish struct {
	Host      string
	Endpoints *state.EndpointSet
}

func (s Publish) String() string {
	if s.Endpoints == nil {
		return "stop publishing from " + s.Host
	}
	return "publish " + view.MemberNames(s.Endpoints.Serving) + " from " + s.Host
}
func (Publish) Kind() string                { return "Publish" }
func (Publish) risk(view.Observation) error { return nil }
func (s Publish) predict(o *view.Observation) {
	o.Update(s.Host, func(r *state.Report) { r.Publisher.Assigned, r.Publisher.Published = s.Endpoints, s.Endpoints })
}
