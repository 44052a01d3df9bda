package catalog

import (
	"maps"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const (
	day, week = 24 * time.Hour, 7 * day
	// longestStep, beyond the archive's interval, is the most that the time between two segments counts for.
	// So a clock that jumps takes no more than this from the window, and gives it back when it is corrected.
	longestStep = 10 * time.Minute
)

// Policy says what is kept. Its zero value keeps everything.
type Policy struct {
	// For is who prunes: the nodes for their Schedule, a Job, or a Manual save. The last counts all snapshots alike.
	For Reason
	// Keep is how many of the newest are kept. Daily and Weekly are of how many days and weeks the newest is kept too.
	Keep, Daily, Weekly int
	// Window is how far back the archive reaches. If it is 0, the archive is left alone.
	Window, Interval time.Duration
}

// PolicyOf returns the nodes' policy.
func PolicyOf(b api.Backup) Policy {
	p := Policy{For: Schedule, Keep: int(b.Keep), Daily: b.Daily(), Weekly: b.Weekly()}
	if b.Continuous.Enabled {
		p.Window, p.Interval = b.Continuous.Reach(), b.Continuous.Every()
	}
	return p
}

// class is a set of snapshots that compete only with each other.
type class struct {
	reason Reason
	// Misdated snapshots must not displace good ones, but they are the good ones if this host's clock is behind.
	misdated, damaged bool
}

// classOf reports false for a snapshot that is not the policy's to prune. One in a newer format is left to the release that can read it.
func (p Policy) classOf(s Snapshot) (class, bool) {
	reason := s.Reason
	if p.For == Manual || reason == "" || reason == Found {
		reason = p.For
	}
	return class{reason, s.Misdated, s.Damaged}, p.Keep > 0 && s.Format <= Format && (reason == Job) == (p.For == Job)
}

// Surplus returns what the policy does not keep. The catalog must hold only what is the caller's to prune.
func (c Catalog) Surplus(p Policy) Catalog {
	kept, recent := c.keptByAge(p)
	var surplus Catalog
	if p.Window > 0 {
		start := c.windowStart(p)
		// The archive also reaches back to each of the newest scheduled snapshots.
		for _, base := range c.bases {
			if s := c.snapshotOf(base); s != nil && recent[s.Name] && base.start().compare(start) < 0 {
				start = base.start()
			}
		}
		surplus = c.archiveBefore(start, kept)
	}
	var oldest time.Time
	for _, s := range c.Snapshots {
		if !kept[s.Name] {
			surplus.Snapshots = append(surplus.Snapshots, s)
		} else if s.Here() && (oldest.IsZero() || s.Modified.Before(oldest)) {
			oldest = s.Modified
		}
	}
	// A note outlasts its snapshot for a while, since that may only have been moved away.
	surplus.orphans = slices.DeleteFunc(slices.Clone(c.orphans), func(note state.StoredFile) bool { return p.Keep == 0 || !note.Modified.Before(oldest) })
	return surplus
}

// keptByAge returns the names of the snapshots to keep, and of those among them that are the newest scheduled ones.
func (c Catalog) keptByAge(p Policy) (kept, recent map[string]bool) {
	kept, recent = map[string]bool{}, map[string]bool{}
	classes := map[class][]Snapshot{}
	for _, s := range c.Snapshots {
		if in, prunable := p.classOf(s); prunable {
			classes[in] = append(classes[in], s)
		} else {
			kept[s.Name] = true
		}
	}
	var history []Snapshot
	for in, snapshots := range classes {
		newest := snapshots[max(len(snapshots)-p.Keep, 0):]
		if in.reason == p.For && !in.damaged {
			newest = slices.Concat(newest, newestOfEach(day, p.Daily, snapshots), newestOfEach(week, p.Weekly, snapshots))
		}
		for _, s := range newest {
			kept[s.Name] = true
		}
		if in == (class{reason: p.For}) {
			history = slices.DeleteFunc(slices.Clone(snapshots), func(s Snapshot) bool { return !kept[s.Name] })
		}
	}
	for _, s := range history[max(len(history)-p.Keep, 0):] {
		recent[s.Name] = true
	}
	for in, snapshots := range classes {
		for _, s := range snapshots {
			if (in.reason != p.For || in.damaged) && p.outlived(s, history) {
				delete(kept, s.Name)
			}
		}
	}
	return kept, recent
}

// outlived reports whether an unscheduled snapshot is older than the whole scheduled history. Otherwise the last few would stay for years.
func (p Policy) outlived(s Snapshot, scheduled []Snapshot) bool {
	horizon := max(time.Duration(p.Weekly)*week, time.Duration(p.Daily)*day, day)
	return len(scheduled) > 0 && s.position().compare(scheduled[0].position()) <= 0 && scheduled[len(scheduled)-1].Taken.Sub(s.Taken) > horizon
}

// newestOfEach goes by the latest periods that have a snapshot, and not by the present. So neither an outage nor a wrong
// clock makes history expire. Periods are in UTC, and a week begins on Monday.
func newestOfEach(period time.Duration, count int, snapshots []Snapshot) (newest []Snapshot) {
	last := map[int64]Snapshot{}
	for _, s := range snapshots {
		last[s.Taken.Truncate(period).Unix()] = s
	}
	for _, start := range slices.Sorted(maps.Keys(last))[max(len(last)-count, 0):] {
		newest = append(newest, last[start])
	}
	return newest
}

// windowStart adds up the time between the segments, from the newest back. It is zero while the archive is shorter than its window.
func (c Catalog) windowStart(p Policy) position {
	var covered time.Duration
	limit := p.Interval + longestStep
	for i := len(c.Segments) - 1; i > 0; i-- {
		older := c.Segments[i-1]
		if covered += min(max(c.Segments[i].Time.Sub(older.Time), -limit), limit); covered > p.Window {
			return older.end()
		}
	}
	return position{}
}

// archiveBefore returns the pieces that no point from start on needs. It adds the snapshots that those points need to kept.
func (c Catalog) archiveBefore(start position, kept map[string]bool) (surplus Catalog) {
	// Chains that end together are one stretch of history. It needs the last snapshot before start, or else its first.
	needed := map[position]Chain{}
	for _, chain := range c.Chains() {
		_, known := needed[chain.end()]
		if chain.whole() && len(chain.Segments) > 0 && chain.end().compare(start) > 0 && (!known || chain.Base.end().compare(start) <= 0) {
			needed[chain.end()] = chain
		}
	}
	for _, chain := range needed {
		if kept[chain.Snapshot.Name] = true; chain.Base.start().compare(start) < 0 {
			start = chain.Base.start()
		}
	}
	for _, base := range c.bases {
		if s := c.snapshotOf(base); s == nil || !kept[s.Name] || base.start().compare(start) < 0 {
			surplus.bases = append(surplus.bases, base)
		}
	}
	for _, segment := range c.Segments {
		if segment.end().compare(start) <= 0 {
			surplus.Segments = append(surplus.Segments, segment)
		}
	}
	return surplus
}

// Without returns the catalog less a part of it.
func (c Catalog) Without(part Catalog) Catalog {
	gone := map[string]bool{}
	for _, p := range slices.Concat(part.bases, part.Segments) {
		gone[p.Name()] = true
	}
	for _, s := range part.Snapshots {
		gone[s.Name] = true
	}
	isGone := func(p Piece) bool { return gone[p.Name()] }
	c.bases, c.Segments = slices.DeleteFunc(slices.Clone(c.bases), isGone), slices.DeleteFunc(slices.Clone(c.Segments), isGone)
	c.Snapshots, c.orphans = slices.DeleteFunc(slices.Clone(c.Snapshots), func(s Snapshot) bool { return gone[s.Name] }), nil
	return c
}

// wantedCopies is how many nodes hold each snapshot, so that the loss of one node loses none.
const wantedCopies = 2

// Copy is a snapshot that a node is to fetch from another.
type Copy struct {
	Snapshot Snapshot
	To       string
}

// Copies returns those that are missing, the newest first. Only copies on the nodes that stay count. Takers are the nodes that
// can store more, the preferred one first. Every node works this out for itself, and makes the copies that fall to it.
func (c Catalog) Copies(staying, takers []string) (missing []Copy) {
	for _, s := range slices.Backward(c.Snapshots) {
		held := len(slices.DeleteFunc(slices.Clone(s.Holders), func(host string) bool { return !slices.Contains(staying, host) }))
		for _, host := range takers {
			if held < wantedCopies && len(s.Holders) > 0 && s.Format <= Format && !slices.Contains(s.Holders, host) {
				held, missing = held+1, append(missing, Copy{s, host})
			}
		}
	}
	return missing
}
