package change

import (
	"fmt"

	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func init() { register[Defrag]("defrag") }

// Defrag has the history compacted, and then every member defragmented.
type Defrag struct{ flag }

func (Defrag) scope() scope                       { return planned }
func (Defrag) describe(state.ClusterState) string { return "a defragmentation is asked for" }
func (Defrag) apply(d *draft) error {
	o, full := d.o, d.o.Alarmed(state.NoSpace)
	s, down := o.FindMember(func(s view.MemberState) bool { return !s.Healthy && !s.Busy() })
	if down && !full {
		return d.refuseForNow(fmt.Errorf("nothing is defragmented while %w", o.Diagnose(s.Host).Full()))
	}
	if o.Alarmed(state.Corrupt) {
		return fail.Unsafe.Wrap(plan.AlarmProblem(o, state.Corrupt))
	}
	d.seeksRoom = true
	d.to.Defrag = &state.DefragRequest{
		Serial: d.to.Version + 1, Revision: o.Store().Revision, ForAlarm: full && (down || len(o.Voters()) == 2),
	}
	return nil
}
