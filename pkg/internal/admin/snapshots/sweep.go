package snapshots

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/catalog"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/dbfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/objects"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

// A sweep is a run of deletions, as "kubectl delete --all" makes. An object without finalizers goes at once and
// leaves no mark, so only the archive around a point can show that it lies inside one.

// sweepPause is the longest pause between two deletions of one sweep.
const sweepPause = time.Second

// warnOfSweep warns if wanted objects go both just after the point and just before it.
// The keys that are present include those that were skipped, such as that of a Job that has just finished.
func (h history) warnOfSweep(ctx context.Context, selection Selection, present, printed []string) {
	latest := h.source.Point == catalog.Point{}
	if h.asked.Replayed == nil || latest || len(printed) == 0 || !h.losesSoon(ctx, selection, printed) {
		return
	}
	seen := map[string]bool{}
	for _, key := range present {
		seen[key] = true
	}
	// The earliest deletions that are known are those of first, between the revisions before and after.
	var first []string
	var before, after int64
	// Each step goes twice as far back, until the deletions have paused or the archive begins.
	later, began := h.asked, timeOf(h.asked)
	for back := int64(1); back < h.asked.Revision && began.Sub(timeOf(later)) <= sweepPause; back *= 2 {
		earlier, gone, err := h.wantedAt(ctx, catalog.Point{Revision: h.asked.Revision - back}, selection, seen)
		if err != nil {
			break
		}
		for _, key := range gone {
			seen[key] = true
		}
		if len(gone) > 0 {
			first, before, after, began = gone, earlier.Revision, later.Revision, timeOf(later)
		}
		later = earlier
	}
	if len(first) == 0 {
		return
	}
	last := bisect(before, after, func(p catalog.Point) bool {
		_, lacking, err := h.lacks(ctx, p, selection, first)
		return err == nil && !lacking
	})
	h.target.Report.Warn(fmt.Sprintf("this point lies inside the deletion of several objects. "+
		"The output lacks those that had just gone (%d), such as %q.", len(seen)-len(present), first[0]))
	h.target.Report.Progress(fmt.Sprintf("The last point before it is %s.", last))
}

// losesSoon reports whether one of the keys is deleted just after the point.
func (h history) losesSoon(ctx context.Context, selection Selection, keys []string) bool {
	soon := timeOf(h.asked).Add(sweepPause)
	there, lacking, err := h.lacks(ctx, catalog.Point{Time: soon}, selection, keys)
	if fail.Unsafe.Is(err) {
		// The archive ends sooner.
		there, lacking, err = h.lacks(ctx, catalog.Point{}, selection, keys)
	}
	return err == nil && lacking && there.Revision > h.asked.Revision && !timeOf(there).After(soon)
}

// lacks reports whether one of the keys does not exist at that point.
func (h history) lacks(ctx context.Context, point catalog.Point, selection Selection, keys []string) (c dbfile.Contents, lacking bool, err error) {
	c, err = h.view(ctx, point, selection.MayHold(), func(index dbfile.Index) error {
		lacking = len(absent(index, keys)) > 0
		return nil
	})
	return c, lacking, err
}

// wantedAt returns the keys of the objects that would be printed at that point, but for those that have been seen.
func (h history) wantedAt(
	ctx context.Context, point catalog.Point, selection Selection, seen map[string]bool,
) (c dbfile.Contents, keys []string, err error) {
	c, err = h.view(ctx, point, selection.Needs(), func(index dbfile.Index) error {
		// A plan decodes every selected object.
		if !slices.ContainsFunc(selection.Pick(index.Keys()), func(key string) bool { return !seen[key] }) {
			return nil
		}
		plan, err := objects.NewPlan(ctx, index, selection)
		if err == nil {
			keys = slices.DeleteFunc(plan.Keys(), func(key string) bool { return seen[key] })
		}
		return err
	})
	return c, keys, err
}
