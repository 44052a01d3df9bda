package status

import (
	"fmt"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
)

func archiveStatus(o view.Observation) *api.ArchiveStatus {
	host, a := view.ArchiveOf(o)
	if a == nil {
		return nil
	}
	return &api.ArchiveStatus{Host: host, Revision: a.Revision, UnsavedSeconds: a.Unsaved.Round(time.Millisecond).Seconds(), Gap: a.GapFor > 0}
}

func lastDrill(o view.Observation) (last *api.DrillStatus) {
	for _, h := range o.Hosts {
		if !o.Ours(h) || h.Report.Drill.Ended.IsZero() {
			continue
		}
		if d := h.Report.Drill; last == nil || d.Ended.After(last.Ended) {
			last = &api.DrillStatus{Host: h.Name, Ended: d.Ended, Revision: d.Revision, Failure: d.Failure}
		}
	}
	return last
}

func backedUp(o view.Observation) view.Aspect {
	aspect := view.BackedUpButForDrill(o)
	switch last := lastDrill(o); {
	case last == nil || aspect.Status != api.True:
	case last.Failure != "":
		failed := problem.DrillFailed.On(last.Host, "%s could not restore the newest backup: %s", last.Host, last.Failure)
		return view.Troubled(api.False, "DrillFailed", failed.Brief())
	default:
		aspect.Message += fmt.Sprintf("; a drill on %s has restored revision %d", last.Host, last.Revision)
	}
	return aspect
}
