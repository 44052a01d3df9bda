package catalog

import (
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

// Shed returns what to delete from this machine's store to free that much, and how much of it the policy would have kept.
// It reports false if even all that may go would not be enough. The newest snapshot and the newest chain never go.
func (c Catalog) Shed(p Policy, need api.Size) (doomed Catalog, early api.Size, enough bool) {
	size := c.Size()
	if need <= 0 || p.Keep == 0 || need > size {
		return Catalog{}, 0, need <= 0
	}
	surplus := c.Surplus(p)
	left := c.Without(surplus)
	for size-left.Size() < need {
		next := left.leastValuable(p)
		if len(next.Snapshots)+len(next.Segments) == 0 {
			return Catalog{}, 0, false
		}
		left = left.Without(next)
	}
	doomed = c.Without(left)
	return doomed, doomed.Size() - surplus.Size(), true
}

// leastValuable gives up the unscheduled snapshots first, then the oldest part of the archive, and then thins out the history.
func (c Catalog) leastValuable(p Policy) Catalog {
	var chains []Chain
	if p.Window > 0 {
		chains = c.Chains()
	}
	var history, unscheduled []Snapshot
	var newest Snapshot
	for _, s := range c.Snapshots {
		if s.Here() && !s.Damaged && (!s.Misdated || s.Revision > 0) {
			newest = s
		}
	}
	for _, s := range c.Snapshots {
		in, prunable := p.classOf(s)
		switch anchors := len(chains) > 0 && chains[len(chains)-1].Snapshot.Name == s.Name; {
		case !prunable || !s.Here() || s.Name == newest.Name || anchors || s.Misdated && s.Revision == 0:
		case in.reason != p.For || in.damaged:
			unscheduled = append(unscheduled, s)
		default:
			history = append(history, s)
		}
	}
	switch {
	case len(unscheduled) > 0:
		return Catalog{Snapshots: unscheduled[:1]}
	case len(chains) > 0 && len(c.Segments) > 0 && c.Segments[0].end().compare(chains[len(chains)-1].Base.start()) <= 0:
		next := chains[slices.IndexFunc(chains, func(chain Chain) bool { return c.Segments[0].end().compare(chain.Base.start()) <= 0 })]
		return c.archiveUpTo(next.Base.start())
	case len(history) > 1 && p.For != Manual:
		return Catalog{Snapshots: []Snapshot{densest(append(history, newest))}}
	}
	return Catalog{Snapshots: history[:min(len(history), 1)]}
}

func (c Catalog) archiveUpTo(start position) (part Catalog) {
	part.bases = slices.DeleteFunc(slices.Clone(c.bases), func(p Piece) bool { return p.start().compare(start) >= 0 })
	part.Segments = slices.DeleteFunc(slices.Clone(c.Segments), func(p Piece) bool { return p.end().compare(start) > 0 })
	return part
}

// densest returns the snapshot whose neighbours are closest in time, so that what is left still reaches as far back.
func densest(snapshots []Snapshot) Snapshot {
	gap := func(i int) time.Duration { return snapshots[i+1].Taken.Sub(snapshots[i-1].Taken).Abs() }
	best := 1
	for i := 2; i < len(snapshots)-1; i++ {
		if gap(i) < gap(best) {
			best = i
		}
	}
	return snapshots[best]
}
