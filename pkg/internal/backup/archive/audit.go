package archive

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/catalog"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/store"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// FindFork compares the last write in a cluster's backups with its member. It returns nil if the cluster has that write,
// or has begun a later timeline already. The catalog must have been listed before the call.
func FindFork(ctx context.Context, own catalog.Catalog, live state.Origin, member Member) (*state.Fork, error) {
	end := own.End()
	if end.Tip.Revision == 0 || end.Origin.Timeline < live.Timeline {
		return nil, nil
	}
	if end.Origin.Timeline == live.Timeline {
		if held, err := member.Holds(ctx, end.Tip); held || err != nil {
			return nil, err
		}
	}
	return &state.Fork{Of: live.Timeline, Next: end.Origin.Timeline + 1, Revision: end.Tip.Revision, Time: end.Time}, nil
}

// audit lists the store to learn where to go on, and to notice a piece that has been deleted or that the cluster has lost.
func (a *Archiver) audit(ctx context.Context) {
	for due := time.Now(); ctx.Err() == nil; wake.Sleep(ctx, retryPause) {
		a.mu.Lock()
		stored, urgent := a.stored, !a.gapSince.IsZero() || cmp.Or(a.listErr, a.writeErr) != nil
		a.mu.Unlock()
		if !urgent && time.Now().Before(due) {
			continue
		}
		began := time.Now()
		own, fork, err := a.look(ctx)
		due = time.Now().Add(max(auditInterval, listingRest*time.Since(began)))
		if err == nil && fork == nil && stored == 0 {
			stored, err = a.start(ctx, own)
		}
		a.mu.Lock()
		if a.listErr = err; err == nil {
			a.own, a.fork = own, cmp.Or(a.fork, fork)
			a.judge(stored)
		}
		a.mu.Unlock()
	}
}

func (a *Archiver) look(ctx context.Context) (catalog.Catalog, *state.Fork, error) {
	shelf := a.opts.Shelf
	a.mu.Lock()
	shelf.ClockOffset = a.clockOffset
	a.mu.Unlock()
	c, err := shelf.ReadCatalog(ctx, a.store, true)
	if err != nil {
		return c, nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, store.StallLimit)
	defer cancel()
	own := c.Of(shelf.Origin.Lineage)
	fork, err := FindFork(ctx, own, shelf.Origin, a.member)
	return own, fork, err
}

// start goes on from the end of the archive if there is one, and otherwise from the member's newest revision.
func (a *Archiver) start(ctx context.Context, own catalog.Catalog) (stored int64, err error) {
	var at time.Time
	for _, p := range own.Segments {
		if p.Origin.SameHistory(a.opts.Origin) && p.Last > stored {
			stored, at = p.Last, p.Time
		}
	}
	for _, chain := range own.Chains() {
		if chain.Base.Origin.SameHistory(a.opts.Origin) && stored == 0 {
			stored, at = chain.Base.First, chain.From
		}
	}
	if stored == 0 {
		now, err := a.member.Changes(ctx, 0)
		if stored = now.Newest; err != nil {
			return 0, err
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	// What is left to read may be as old as the archive's end.
	if !at.IsZero() {
		a.readAt = a.monotonic(at)
	}
	a.stored, a.next = stored, stored+1
	return stored, nil
}

// monotonic turns a time in the archive, which a wrong clock may have put in the future, into one that has passed. It needs the lock.
func (a *Archiver) monotonic(at time.Time) time.Time { return time.Now().Add(-max(a.now().Sub(at), 0)) }

// judge notes whether a chain reaches the revision that had been stored before the listing. It needs the lock.
func (a *Archiver) judge(stored int64) {
	if a.fork != nil || stored < a.resumed {
		return
	}
	chains, brokenAt := a.own.Chains(), time.Now()
	if slices.ContainsFunc(chains, func(c catalog.Chain) bool { return c.Base.Origin.SameHistory(a.opts.Origin) && c.ToRevision >= stored }) {
		a.gapSince, a.brokenAt = time.Time{}, time.Time{}
		return
	}
	if len(chains) > 0 {
		brokenAt = a.monotonic(chains[len(chains)-1].To)
	}
	a.gapSince, a.brokenAt = cmp.Or(a.gapSince, time.Now()), cmp.Or(a.brokenAt, brokenAt)
}
