package plan

import (
	"errors"
	"fmt"

	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// tooOld says why the host's release must not be given the cluster state, or returns nil.
func (o Observation) tooOld(h Host) error {
	if h.Report == nil {
		return nil
	}
	return o.State.Level.Admits("the etcdpivot on "+h.Name, h.Report.Level)
}

// raiseLevel ends the time in which an upgrade can be rolled back.
func raiseLevel(o Observation) []Step {
	d := o.State
	unproven := func(s MemberState) bool { return !s.Healthy || s.Report.Uptime < d.Timing().Probation() }
	if d.Level >= state.CurrentLevel || !d.Installed || o.count(unproven) > 0 {
		return nil
	}
	if d.Level = state.CurrentLevel; o.riskOfRaisingLevel(d) != nil {
		// Nothing is overdue while the cluster stays at its level, so this is no reason to wait.
		return nil
	}
	return []Step{UpdateState{fmt.Sprintf("the cluster is at level %d, and can no longer be rolled back", d.Level), d}}
}

// riskOfRaisingLevel lets a state hold something new only when every host says that it supports that.
// A host that is off may come back with the previous release, and a rollout may go back to it.
func (o Observation) riskOfRaisingLevel(to state.ClusterState) error {
	needed := to.LevelNeeded()
	if needed <= o.State.LevelNeeded() {
		return nil
	}
	for _, name := range o.State.ExpectedHosts() {
		switch h := o.Host(name); {
		case !o.ours(h):
			return fmt.Errorf("that needs level %d on every host, and %s does not answer; bring it back, or replace it", needed, name)
		case h.Report.Level < needed:
			return fmt.Errorf("that needs level %d on every host, and %s runs etcdpivot %s; upgrade it", needed, name, h.Report.Version)
		}
	}
	if o.State.Rollout != nil || o.count(o.outdatedPod) > 0 {
		return errors.New("that needs a higher level, which waits until the rollout is done")
	}
	return nil
}
