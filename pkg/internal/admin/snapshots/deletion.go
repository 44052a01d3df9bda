package snapshots

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/catalog"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/dbfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/objects"
)

const (
	// Deletions that begin within sameAccident of each other get one search.
	sameAccident = time.Minute
	// Each look at another point reads a whole snapshot, so these limit a command's searches, and each one's steps back.
	maxSearches, maxStepsBack = 3, 8
)

// history looks at other points than the one that was asked for, to find the last before a deletion.
type history struct {
	target admin.Target
	*browser
	asked dbfile.Contents
}

// silent hides the progress of a look at another point, which would seem to be about the one that was asked for.
type silent struct{}

func (silent) Warn(string)     {}
func (silent) Progress(string) {}

func (silent) Transfer(string) (update func(done, total int64), finish func()) {
	return func(int64, int64) {}, func() {}
}

// view reads a point of the store. For a snapshot that was named by its location, that is the bundle's store.
func (h history) view(ctx context.Context, point catalog.Point, match func([]byte) bool, read func(dbfile.Index) error) (dbfile.Contents, error) {
	h.target.Report = silent{}
	return h.viewPoint(ctx, h.target, point, match, read)
}

func timeOf(c dbfile.Contents) time.Time {
	if c.Replayed != nil {
		return c.Replayed.Time
	}
	return c.Taken
}

// warnOfDeletions names each deletion, and the last point before it.
func (h history) warnOfDeletions(ctx context.Context, deletions []objects.Deletion) {
	searches := 0
	for _, enclosing := range []bool{true, false} {
		for _, group := range accidents(deletions, enclosing) {
			for _, d := range group {
				text := fmt.Sprintf("this point lies inside the deletion of %q, which began at %s.", d.Key, d.Began.Format(time.RFC3339))
				if d.Skipped {
					text += " The object is skipped; name its key to get it."
				}
				h.target.Report.Warn(text)
			}
			look := func(p catalog.Point) (sighting, error) { return h.look(ctx, p, group) }
			point, found := "", false
			if searches++; searches <= maxSearches {
				point, found = lastBefore(group, timeOf(h.asked), look)
			}
			if found {
				h.target.Report.Progress(fmt.Sprintf("The last point before it is %s.", point))
			} else {
				h.target.Report.Progress(fmt.Sprintf(`Choose a snapshot or a time before %s; "etcdpivot snapshot list" shows what there is.`,
					group[len(group)-1].Began.Format(time.RFC3339)))
			}
		}
	}
}

// accidents groups the deletions by time, the newest first. One that has been stuck for months must not hide today's.
func accidents(all []objects.Deletion, enclosing bool) (groups [][]objects.Deletion) {
	all = slices.DeleteFunc(slices.Clone(all), func(d objects.Deletion) bool { return d.Enclosing != enclosing })
	slices.SortStableFunc(all, func(a, b objects.Deletion) int { return b.Began.Compare(a.Began) })
	for i, d := range all {
		if i == 0 || all[i-1].Began.Sub(d.Began) > sameAccident {
			groups = append(groups, nil)
		}
		groups[len(groups)-1] = append(groups[len(groups)-1], d)
	}
	return groups
}

// sighting is what one point shows of a group of deletions.
type sighting struct {
	dbfile.Contents
	// begunBy is a revision by which one of them had begun, or 0 if none had.
	begunBy int64
	// exists is false at a point before the objects were made, and at any point of another cluster.
	exists bool
}

func (h history) look(ctx context.Context, point catalog.Point, group []objects.Deletion) (s sighting, err error) {
	keys := map[string]bool{}
	for _, d := range group {
		keys[d.Key] = true
	}
	s.Contents, err = h.view(ctx, point, func(key []byte) bool { return keys[string(key)] }, func(index dbfile.Index) error {
		for _, d := range group {
			there, exists, underWay := d.At(index)
			s.exists = s.exists || exists
			if underWay && (s.begunBy == 0 || there.Revision < s.begunBy) {
				s.begunBy = there.Revision
			}
		}
		return nil
	})
	return s, err
}

// lastBefore returns the flag for the last point at which none of the deletions had begun.
func lastBefore(group []objects.Deletion, asked time.Time, look func(catalog.Point) (sighting, error)) (flag string, found bool) {
	inside := slices.MinFunc(group, func(a, b objects.Deletion) int { return cmp.Compare(a.Revision, b.Revision) }).Revision
	// An object changes only a few times while it is deleted, so going back change by change is usually shortest.
	for range maxStepsBack {
		point := catalog.Point{Revision: inside - 1}
		s, err := look(point)
		if err != nil || s.Revision != point.Revision {
			break
		}
		if s.begunBy == 0 {
			return point.String(), s.exists
		}
		inside = s.begunBy
	}

	// The store has no archive of that time, or the object has changed often. Began is rounded down, so a snapshot
	// of the same second may still be before it. Later steps grow, in case the clocks differ.
	point := catalog.Point{Time: group[len(group)-1].Began.Add(time.Second)}
	if !asked.IsZero() && asked.Before(point.Time) {
		point.Time = asked
	}
	for step := range maxStepsBack {
		s, err := look(point)
		switch {
		case err != nil || !s.exists:
			return "", false
		case s.begunBy == 0 && s.Replayed == nil:
			return fmt.Sprintf("%s, the snapshot of revision %d", point, s.Revision), true
		case s.begunBy == 0:
			return bisect(s.Revision, inside, func(p catalog.Point) bool {
				s, err := look(p)
				return err == nil && s.begunBy == 0
			}).String(), true
		case s.Replayed == nil:
			point.Time = s.Taken.Add(-time.Microsecond)
		default:
			point.Time, inside = s.Replayed.Time.Add(-time.Second<<step), s.begunBy
		}
	}
	return "", false
}

// bisect returns the last revision that is before something, given one that is and a later one that is not.
func bisect(before, after int64, isBefore func(catalog.Point) bool) catalog.Point {
	for after-before > 1 {
		if middle := before + (after-before)/2; isBefore(catalog.Point{Revision: middle}) {
			before = middle
		} else {
			after = middle
		}
	}
	return catalog.Point{Revision: before}
}
