package backup

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

// Point is a revision or a time in an archive. The zero value is the latest.
type Point struct {
	Revision int64     `json:"revision,omitempty"`
	Time     time.Time `json:"time,omitzero"`
}

// String spells it as a flag.
func (p Point) String() string {
	switch {
	case p.Revision > 0:
		return fmt.Sprint("--revision ", p.Revision)
	case !p.Time.IsZero():
		return "--at " + p.Time.UTC().Format(time.RFC3339Nano)
	}
	return "--at latest"
}

// latest returns the newest revision that the archive has heard of, whether or not it can be reached, and when that was.
func (c catalogue) latest() (newest piece) {
	all := slices.Concat(c.bases, c.segments)
	if len(all) == 0 {
		return newest
	}
	// Only the times can order two clusters, and only the revisions the pieces of one.
	cluster := slices.MaxFunc(all, func(a, b piece) int { return a.time.Compare(b.time) }).cluster
	for _, p := range all {
		if p.suffix == baseSuffix {
			p.last = p.first
		}
		if p.cluster == cluster && p.last >= newest.last {
			newest = p
		}
	}
	return newest
}

// reaching returns the chains that hold the point, the newest first. The latest point is replaced by its revision.
func (c catalogue) reaching(point Point) (Point, []chain, error) {
	if c.newer != "" {
		return point, nil, fail.Invalid.Errorf("%s has a newer format than this etcdpivot reads; run the newer etcdpivot that wrote it", c.newer)
	}
	chains, asked := slices.DeleteFunc(c.chains(), func(c chain) bool { return !c.whole() }), point
	if len(chains) == 0 {
		return point, nil, fail.Unsafe.Errorf(`the store has no archive that starts from one of its snapshots; name a snapshot with --from`)
	}
	slices.Reverse(chains)
	if point == (Point{}) {
		point.Revision = c.latest().last
	}
	// distance is 0 inside the chain.
	distance := func(c chain) int64 {
		if point.Revision > 0 {
			return max(c.FromRevision-point.Revision, point.Revision-c.ToRevision, 0)
		}
		return int64(max(c.From.Sub(point.Time), point.Time.Sub(c.To), 0))
	}
	nearest := slices.MinFunc(chains, func(a, b chain) int { return cmp.Compare(distance(a), distance(b)) })
	if distance(nearest) == 0 {
		return point, slices.DeleteFunc(chains, func(c chain) bool { return distance(c) > 0 }), nil
	}
	why, revision, at := "it is outside the archive", nearest.ToRevision, nearest.To
	if point.Revision > 0 && point.Revision < nearest.FromRevision || point.Revision == 0 && point.Time.Before(nearest.From) {
		revision, at = nearest.FromRevision, nearest.From
	} else if slices.ContainsFunc(c.segments, func(p piece) bool { return p.cluster == nearest.base.cluster && p.first > revision }) {
		why = fmt.Sprintf("the archive lacks revision %d", revision+1)
	}
	return point, nil, fail.Unsafe.Errorf("%s cannot be reached: %s; the nearest point that works is --revision %d, of %s", asked, why, revision, at.Format(time.RFC3339))
}
