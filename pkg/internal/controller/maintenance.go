package controller

import (
	"sync"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const (
	// maintenanceLimit is how long a member may be in maintenance before it counts as down.
	maintenanceLimit = time.Minute
	// maintenanceLinger covers an observer that read the member's host just before it was back, and the leader just after.
	maintenanceLinger = 2 * time.Second
)

// maintenance remembers which member the loop has taken out of service, so that status does not take it for a failure.
type maintenance struct {
	mu    sync.Mutex
	of    state.Maintenance
	until time.Time
}

func (m *maintenance) begin(step plan.Step) {
	var of state.Maintenance
	switch s := step.(type) {
	case plan.Drain:
		of.Host = s.Host
	case plan.Interruption:
		_, of.NewPod = s.(plan.Switch)
		of.Host = s.Member().Host
	default:
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.of, m.until = of, time.Now().Add(maintenanceLimit)
}

// review ends the maintenance once the member is back in service.
func (m *maintenance) review(o view.Observation) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if s, _ := o.MemberOn(m.of.Host); s.Healthy && s.Serving() && !s.Host.Report.Pod.Switching && time.Until(m.until) > maintenanceLinger {
		m.until = time.Now().Add(maintenanceLinger)
	}
}

func (m *maintenance) current() state.Maintenance {
	m.mu.Lock()
	defer m.mu.Unlock()
	if time.Now().After(m.until) {
		return state.Maintenance{}
	}
	return m.of
}
