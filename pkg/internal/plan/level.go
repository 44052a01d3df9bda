package plan

import (
	"errors"
	"fmt"

	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// raiseLevel ends the time in which an upgrade can be rolled back.
func raiseLevel(o view.Observation) []Step {
	d := o.State
	unproven := func(s view.MemberState) bool { return !s.Healthy || s.Report.Uptime < d.Timing().Probation() }
	if d.Level >= state.CurrentLevel || !d.Installed || o.Count(unproven) > 0 {
		return nil
	}
	if d.Level = state.CurrentLevel; RiskOfRaisingLevel(o, d) != nil {
		// Nothing is overdue while the cluster stays at its level, so this is no reason to wait.
		return nil
	}
	return []Step{UpdateState{fmt.Sprintf("the cluster is at level %d, and can no longer be rolled back", d.Level), d}}
}

// RiskOfRaisingLevel lets a state hold something new only when every host says that it supports that.
// A host that is off may come back with the previous release, and a rollout may go back to it.
func RiskOfRaisingLevel(o view.Observation, to state.ClusterState) error {
	needed := to.LevelNeeded()
	if needed <= o.State.LevelNeeded() {
		return nil
	}
	for _, name := range o.State.ExpectedHosts() {
		switch h := o.Host(name); {
		case !o.Ours(h):
			return fmt.Errorf("that needs level %d on every host, and %s does not answer; bring it back, or replace it", needed, name)
		case h.Report.Level < needed:
			return fmt.Errorf("that needs level %d on every host, and %s runs etcdpivot %s; upgrade it", needed, name, h.Report.Version)
		}
	}
	if o.State.Rollout != nil || o.Count(o.OutdatedPod) > 0 {
		return errors.New("that needs a higher level, which waits until the rollout is done")
	}
	return nil
}
