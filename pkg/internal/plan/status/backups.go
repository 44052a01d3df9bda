package status

import (
	"cmp"
	"fmt"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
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

func backedUpCondition(o view.Observation) api.Condition {
	c := view.BackedUpButForDrill(o)
	switch last := lastDrill(o); {
	case last == nil || c.Status != api.True:
	case last.Failure != "":
		c.Status, c.Reason, c.Message = api.False, "DrillFailed", last.Host+" could not restore the newest backup: "+last.Failure
	default:
		c.Message += fmt.Sprintf("; a drill on %s has restored revision %d", last.Host, last.Revision)
	}
	return c
}

// shedMemory is how long status says that history has been given up for room.
const shedMemory = 24 * time.Hour

func backupNotes(r *state.Report) []string {
	notes := append([]string{r.Backup.CopyFailure}, r.Backup.Notes...)
	if r.Backup.Failure != "" {
		notes = append(notes, "its last snapshot failed: "+r.Backup.Failure)
	}
	if r.Backup.Unpruned != "" {
		notes = append(notes, r.Backup.Unpruned+"; a store that forbids deleting needs a lifecycle rule")
	}
	for _, location := range r.Backup.Misdated {
		notes = append(notes, location+" is dated in the future, by a clock that was wrong; rename or remove it")
	}
	shed := r.Backup.Shed
	if r.Archive != nil {
		shed = cmp.Or(r.Archive.Shed, shed)
	}
	if shed != nil && r.Clock.Sub(shed.At) < shedMemory {
		notes = append(notes, fmt.Sprintf("its disk has too little room for the backup history: %s of it was pruned early at %s, because %s; make room, or put backup.store elsewhere",
			shed.Size, shed.At.Format(time.RFC3339), shed.Why))
	}
	return notes
}
