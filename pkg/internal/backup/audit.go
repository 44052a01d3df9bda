package backup

import (
	"context"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
)

// audit lists the store to learn where to go on, to notice a piece that has been deleted, and to prune.
func (a *Archiver) audit(ctx context.Context) {
	for due := time.Now(); ctx.Err() == nil; wake.Sleep(ctx, retryPause) {
		a.mu.Lock()
		stored, urgent := a.stored, !a.gapSince.IsZero() || a.listErr != nil
		a.mu.Unlock()
		if !urgent && time.Now().Before(due) {
			continue
		}
		began := time.Now()
		c, err := readCatalogue(ctx, a.store, a.opts.Cluster)
		due = time.Now().Add(max(auditInterval, restFactor*time.Since(began)))
		if err == nil && stored == 0 {
			stored, err = a.start(ctx, c)
		}
		if a.judge(c, stored, err) {
			a.prune(ctx, c)
		}
	}
}

// start goes on from the end of the archive if there is one, and otherwise from the member's newest revision.
func (a *Archiver) start(ctx context.Context, c catalogue) (stored int64, err error) {
	for _, p := range c.segments {
		if p.cluster == a.cluster {
			stored = max(stored, p.last)
		}
	}
	for _, chain := range c.chains() {
		if chain.base.cluster == a.cluster && stored == 0 {
			stored = chain.base.first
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
	if end := c.latest(); end.cluster == a.cluster {
		a.readAt = end.time
	}
	a.stored, a.next = stored, stored+1
	return stored, nil
}

// judge reports whether a chain reaches the revision that had been stored before the listing.
func (a *Archiver) judge(c catalogue, stored int64, err error) (chained bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.listErr = err; err != nil || stored < a.resumed {
		return false
	}
	chains, brokenAt := c.chains(), fault.Now()
	if slices.ContainsFunc(chains, func(c chain) bool { return c.base.cluster == a.cluster && c.ToRevision >= stored }) {
		a.gapSince, a.brokenAt = time.Time{}, time.Time{}
		return true
	}
	if len(chains) > 0 {
		brokenAt = chains[len(chains)-1].To
	}
	a.noteGap(brokenAt)
	return false
}

// prune stops at the first refusal. A bucket that forbids deleting has lifecycle rules of its own.
func (a *Archiver) prune(ctx context.Context, c catalogue) {
	for _, p := range c.surplus() {
		if err := a.archive.remove(ctx, p.name()); err != nil {
			klog.V(1).InfoS("Cannot prune the archive", "reason", err)
			return
		}
	}
}
