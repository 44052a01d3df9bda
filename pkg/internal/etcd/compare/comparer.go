// Package compare compares the members' data: on the leader in the background, and on any member whose data is about to be served
// or copied. It only finds differences. The planner decides what follows from them.
package compare

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const (
	// A comparison is followed by a rest of restFactor times its CPU time, which keeps it under 2% of a core with all its overhead.
	// The other two bound the rest for a slow disk, and for a small database.
	restFactor, slowRestFactor, minRest = 100, 3, 30 * time.Second
	// hintInterval is how often the leader reads the members' marks.
	hintInterval = 2 * time.Second
	// backgroundMarkLimit lets a busy member take part when nobody waits for the result.
	backgroundMarkLimit = 5 * time.Second
)

// Cluster is how the member sees the cluster now.
type Cluster struct {
	Members     []state.Member
	Differences state.Differences
	Term        uint64
	// Leads is false while the member does not lead, or must leave the checks to etcd.
	Leads bool
	// Alarmed means that CORRUPT is raised.
	Alarmed bool
}

// Config is what a Comparer works with.
type Config struct {
	Self    api.ID
	Cluster func() Cluster
	Peer    func(state.Member) Peer
	Checks  api.CorruptionChecks
	// MarkLimit is how long a caller waits for a member that is silent.
	MarkLimit time.Duration
	// Changed is called when a comparison has found something that the planner must see.
	Changed func()
}

// Comparer runs one comparison at a time. It is safe for concurrent use.
type Comparer struct {
	cfg Config
	// running is held during a comparison.
	running chan struct{}

	mu      sync.Mutex
	last    *state.Comparison
	beganAt time.Time
	dueAt   time.Time
}

// New starts nothing.
func New(cfg Config) *Comparer {
	c := &Comparer{cfg: cfg, running: make(chan struct{}, 1)}
	c.Scanned(0, 0)
	return c
}

// Last returns the last comparison, or nil.
func (c *Comparer) Last() *state.Comparison {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.last == nil {
		return nil
	}
	last := *c.last
	last.Age = time.Since(c.beganAt)
	return &last
}

// Scanned puts the next background comparison off. Followers call it too, so that a change of leader does not add to the cost.
func (c *Comparer) Scanned(cost, took time.Duration) {
	rest := max(fault.Hasten(minRest), restFactor*cost, slowRestFactor*took)
	if every := time.Duration(c.cfg.Checks.Interval); every > 0 {
		rest = min(rest, every)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dueAt = time.Now().Add(rest)
}

// Vouch compares the voters' data as it is after the call, and refuses if this member's must not be served or copied.
// Compared is false if this member could not take part.
func (c *Comparer) Vouch(ctx context.Context) (compared bool, err error) {
	var result state.Comparison
	if !c.cfg.Cluster().Differences.Outvoted(c.cfg.Self) {
		if result, err = c.compareSince(ctx, time.Now(), false); err != nil {
			return false, err
		}
	}
	cluster := c.cfg.Cluster()
	_, compared = result.GroupOf(c.cfg.Self)
	return compared, result.Vouches(c.cfg.Self, cluster.Members, cluster.Differences)
}

// participants leaves out the members that are already outvoted. Learners may be slow to answer, so only the
// background includes those that are not in dispute.
func (c *Comparer) participants(cluster Cluster, background bool) (all []participant) {
	for _, m := range cluster.Members {
		if (background || !m.Learner || cluster.Differences.Disputed(m.ID)) && !cluster.Differences.Outvoted(m.ID) {
			all = append(all, participant{Peer: c.cfg.Peer(m), id: m.ID})
		}
	}
	return all
}

// compareSince returns a comparison that began after that time, so that callers who wait together share one.
func (c *Comparer) compareSince(ctx context.Context, asked time.Time, background bool) (state.Comparison, error) {
	select {
	case c.running <- struct{}{}:
		defer func() { <-c.running }()
	case <-ctx.Done():
		return state.Comparison{}, ctx.Err()
	}
	// Only the holder of running writes these two.
	if c.last != nil && c.beganAt.After(asked) {
		return *c.last, nil
	}
	began, cluster, markLimit := time.Now(), c.cfg.Cluster(), c.cfg.MarkLimit
	if background {
		markLimit = backgroundMarkLimit
	}
	result, cost := compare(ctx, c.participants(cluster, background), markLimit)
	if ctx.Err() != nil {
		return result, ctx.Err()
	}
	result.Term, result.UnderAlarm = cluster.Term, cluster.Alarmed
	if result.Differs() {
		klog.InfoS("The members' data differs", "revision", result.Revision, "groups", result.Groups, "keys", result.Keys)
	}
	c.Scanned(cost, time.Since(began))
	c.mu.Lock()
	c.last, c.beganAt = &result, began
	c.mu.Unlock()
	if result.Differs() || cluster.Alarmed || len(cluster.Differences) > 0 {
		c.cfg.Changed()
	}
	return result, nil
}

// Run compares in the background while the member leads: when that is due, and at once when something hints at a difference.
func (c *Comparer) Run(ctx context.Context) {
	var marked []participant
	var followed string
	for wake.Sleep(ctx, hintInterval) {
		cluster := c.cfg.Cluster()
		if !cluster.Leads {
			marked = nil
			continue
		}
		earlier := marked
		marked = readMarks(ctx, c.participants(cluster, true), c.cfg.MarkLimit)
		c.mu.Lock()
		due := time.Now().After(c.dueAt)
		c.mu.Unlock()
		// A hint that lasts is followed once, and again when other members can answer.
		hint := c.hint(cluster, earlier, marked)
		if hint != "" {
			hint = fmt.Sprintf("%s, in term %d among %s", hint, cluster.Term, idsOf(marked))
		}
		if due || hint != "" && hint != followed {
			klog.V(2).InfoS("Comparing the members' data", "hint", hint)
			if result, _ := c.compareSince(ctx, time.Now(), true); result.Differs() && !result.Confirmed {
				hint = ""
			}
		}
		followed = hint
	}
}

// hint says why the members may differ, or returns "".
func (c *Comparer) hint(cluster Cluster, earlier, marked []participant) string {
	var hints []string
	if cluster.Alarmed {
		hints = append(hints, "CORRUPT is raised")
	}
	for _, p := range marked {
		if p.mark.Doubts || cluster.Differences.Disputed(p.id) {
			hints = append(hints, fmt.Sprint(p.id, " has differed from another"))
		}
		if slices.ContainsFunc(earlier, func(other participant) bool { return other.mark.Revision > p.mark.Revision }) {
			hints = append(hints, fmt.Sprint(p.id, " lacks a revision"))
		}
		ours := p.mark.Compaction
		if *c.cfg.Checks.AfterCompaction && slices.ContainsFunc(marked, func(other participant) bool {
			theirs := other.mark.Compaction
			return theirs.From == ours.From && theirs.To == ours.To && theirs.Hash != ours.Hash
		}) {
			hints = append(hints, fmt.Sprint(p.id, " has another hash of the compaction to ", ours.To))
		}
	}
	return strings.Join(hints, "; ")
}

func idsOf(all []participant) (ids []api.ID) {
	for _, p := range all {
		ids = append(ids, p.id)
	}
	return ids
}
