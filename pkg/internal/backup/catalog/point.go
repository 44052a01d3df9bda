package catalog

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

// clockJitter is how far the times of two backups may disagree with their order although the clocks were right.
const clockJitter = 2 * time.Second

// Point is a revision or a time. The zero value is the latest.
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

// Route is the way to a point: a snapshot as it is, or else any one of the chains, the newest first.
type Route struct {
	Snapshot Snapshot
	Chains   []Chain
	// Point is the one to replay to. The latest has been replaced by its revision.
	Point Point
}

// RouteTo refuses a point that it could reach only by dropping a write from before it that the catalog knows of.
func (c Catalog) RouteTo(point Point) (Route, error) {
	if c.newer != "" {
		return Route{}, fail.Invalid.Errorf("%s has a newer format than this etcdpivot reads; run the newer etcdpivot that wrote it", c.newer)
	}
	chains := c.Chains()
	slices.Reverse(chains)
	route := Route{Point: point}
	latest := point == Point{}
	if !latest {
		route.Chains = slices.DeleteFunc(slices.Clone(chains), func(c Chain) bool { return !c.whole() || c.distance(point) > 0 })
	}
	if len(route.Chains) > 0 {
		return route, route.Chains[0].checkClocks(point)
	}
	inTime := func(at time.Time) bool { return latest || !at.After(point.Time) }
	var snapshot Snapshot
	for _, s := range c.Snapshots {
		if point.Revision == 0 && inTime(s.Taken) {
			snapshot = s
		}
	}
	var beyond Piece
	for _, p := range c.Segments {
		if inTime(p.Time) && p.follows(snapshot) && p.end().compare(beyond.end()) > 0 {
			beyond = p
		}
	}
	if snapshot.Name != "" && beyond.Last == 0 {
		return Route{Snapshot: snapshot}, c.checkSnapshot(snapshot, point)
	}
	if latest {
		route.Point.Revision = beyond.Last
		route.Chains = slices.DeleteFunc(slices.Clone(chains), func(c Chain) bool { return !c.Base.Origin.SameHistory(beyond.Origin) || c.ToRevision < beyond.Last })
	}
	if len(route.Chains) == 0 {
		return route, c.unreachable(point, route.Point, chains, snapshot)
	}
	return route, nil
}

// follows reports whether the segment has changes that the snapshot may lack.
func (p Piece) follows(s Snapshot) bool {
	if s.Revision == 0 || s.Origin.Lineage != p.Origin.Lineage {
		return !p.Time.Before(s.Taken)
	}
	return p.end().compare(s.position()) > 0
}

// distance is 0 inside the chain.
func (c Chain) distance(point Point) int64 {
	if point.Revision > 0 {
		return max(c.FromRevision-point.Revision, point.Revision-c.ToRevision, 0)
	}
	return int64(max(c.From.Sub(point.Time), point.Time.Sub(c.To), 0))
}

// checkClocks refuses a time that the archive has passed twice.
func (c Chain) checkClocks(point Point) error {
	after := slices.IndexFunc(c.Segments, func(p *Piece) bool { return p.Time.After(point.Time) })
	if point.Revision > 0 || after < 0 {
		return nil
	}
	for _, p := range slices.Backward(c.Segments[after:]) {
		if p.Time.Before(point.Time.Add(-clockJitter)) {
			return fail.Unsafe.Errorf("%s fits both revision %d and revision %d, because a clock was set back; name the one that you mean with --revision",
				point, c.Segments[after].First-1, p.Last)
		}
	}
	return nil
}

// checkSnapshot refuses a snapshot that is damaged, or whose time is in doubt.
func (c Catalog) checkSnapshot(chosen Snapshot, point Point) error {
	var sound Snapshot
	for _, s := range c.Snapshots[:slices.IndexFunc(c.Snapshots, func(s Snapshot) bool { return s.Name == chosen.Name })] {
		if !point.Time.IsZero() && s.Taken.After(point.Time.Add(clockJitter)) && !s.Taken.After(c.now) {
			return fail.Unsafe.Errorf("%s is in doubt, because a clock was set back: %s is dated before it, but holds newer data than %s, which is dated after it; name a snapshot with --from",
				point, chosen.Address(), s.Address())
		}
		if !s.Damaged {
			sound = s
		}
	}
	switch {
	case !chosen.Damaged:
		return nil
	case sound.Name == "":
		return fail.Unsafe.Errorf("%s cannot be reached: %s is damaged, and there is no older snapshot", point, chosen.Address())
	}
	return fail.Unsafe.Errorf("%s cannot be reached: %s is damaged; the nearest point that works is --from %s", point, chosen.Address(), sound.Address())
}

// unreachable names the nearest point that works. Before is the newest snapshot from before the point, if there is one.
func (c Catalog) unreachable(asked, point Point, chains []Chain, before Snapshot) error {
	chains = slices.DeleteFunc(chains, func(c Chain) bool { return !c.whole() })
	switch {
	case len(chains) > 0:
	case len(c.Snapshots) == 0:
		return fail.Unsafe.Errorf("%s cannot be reached: there is no snapshot to start from", asked)
	case len(c.Segments) > 0 || point.Revision > 0:
		return fail.Unsafe.Errorf("%s cannot be reached: the store has no archive that starts from one of its snapshots; name a snapshot with --from, such as %s",
			asked, cmp.Or(before.Address(), c.Snapshots[len(c.Snapshots)-1].Address()))
	default:
		return fail.Unsafe.Errorf("%s cannot be reached: no snapshot is that old; the nearest point that works is --from %s", asked, c.Snapshots[0].Address())
	}
	nearest := slices.MinFunc(chains, func(a, b Chain) int {
		if asked == (Point{}) {
			return b.end().compare(a.end())
		}
		return cmp.Compare(a.distance(point), b.distance(point))
	})
	why, revision, at := "it is outside the archive", nearest.ToRevision, nearest.To
	if asked.Revision > 0 && asked.Revision < nearest.FromRevision || !asked.Time.IsZero() && asked.Time.Before(nearest.From) {
		revision, at = nearest.FromRevision, nearest.From
	} else if slices.ContainsFunc(c.Segments, func(p Piece) bool { return p.Origin.SameHistory(nearest.Base.Origin) && p.Last > revision }) {
		why = fmt.Sprintf("the archive lacks revision %d", revision+1)
	}
	return fail.Unsafe.Errorf("%s cannot be reached: %s; the nearest point that works is --revision %d, of %s", asked, why, revision, at.Format(time.RFC3339))
}
