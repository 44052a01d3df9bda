package remote_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/admintest"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/change"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const (
	// usual is the patience of a command without a timeout.
	usual  = 15 * time.Second
	made   = "a defragmentation is asked for"
	mended = 40 * time.Second
)

func defrag(ctx context.Context, c *admintest.Cluster) error {
	_, err := c.Admin().Agents.Change(ctx, change.Of(change.Defrag{}))
	return err
}

func refusing(err error) func(*admintest.World) {
	return func(w *admintest.World) { w.Refusal = err }
}

func mend(w *admintest.World) {
	w.Refusal, w.Leader = nil, "cp-2"
	for _, h := range w.Hosts {
		h.Off, h.Starting = false, false
	}
}

func TestATimeoutOutlastsWhatPassesByItself(t *testing.T) {
	for name, trouble := range map[string]struct {
		begin  func(*admintest.World)
		reason string
		// without is how long a command without a timeout waits.
		without time.Duration
	}{
		"a restart":   {refusing(fail.NotYet.Errorf("cp-2 is starting")), "cp-2 is starting", usual},
		"a cordon":    {refusing(fail.Locked.Errorf("cp-2 is cordoned")), "cp-2 is cordoned", 0},
		"an election": {func(w *admintest.World) { w.LoseQuorum("cp-1") }, "no leader yet", usual},
		"a cold start": {func(w *admintest.World) {
			w.LoseQuorum()
			for _, h := range w.Hosts {
				h.Starting = true
			}
		}, "cp-1 is starting", usual},
	} {
		admintest.Run(t, name+" ends in time", func(c *admintest.Cluster) {
			c.Do(trouble.begin)
			c.After(mended, mend)
			c.Takes(mended, func() { c.Must(defrag(c.Timeout(5*time.Minute), c)) })
			c.Said("Waiting: ", trouble.reason)
			c.Did(made)
		})
		admintest.Run(t, name+" lasts too long", func(c *admintest.Cluster) {
			c.Do(trouble.begin)
			c.Takes(30*time.Second, func() {
				c.Fails(defrag(c.Timeout(30*time.Second), c), fail.Locked, "nothing was changed", trouble.reason)
			})
			c.Takes(trouble.without, func() { c.Fails(defrag(c.Context(), c), fail.Locked, trouble.reason) })
			c.Did()
		})
	}
}

func TestAReadWithATimeoutOutlastsAnElection(t *testing.T) {
	admintest.Run(t, "it ends in time", func(c *admintest.Cluster) {
		c.Do(func(w *admintest.World) { w.LoseQuorum("cp-1") })
		c.Takes(0, func() { c.Must(c.Admin().Agents.OutlastElection(c.Context())) })
		c.After(mended, mend)
		c.Takes(mended, func() { c.Must(c.Admin().Agents.OutlastElection(c.Timeout(5 * time.Minute))) })
	})
	admintest.Run(t, "a lost quorum is no election", func(c *admintest.Cluster) {
		c.Do(func(w *admintest.World) { w.LoseQuorum("cp-2", "cp-3") })
		c.Takes(0, func() { c.Must(c.Admin().Agents.OutlastElection(c.Timeout(time.Hour))) })
	})
}

func TestATimeoutDoesNotWaitForAPerson(t *testing.T) {
	admintest.Run(t, "an unsafe change", func(c *admintest.Cluster) {
		c.Do(refusing(fail.Unsafe.Errorf("cp-3 is dead")))
		c.Takes(0, func() { c.Fails(defrag(c.Timeout(time.Hour), c), fail.Unsafe, "cp-3 is dead") })
	})
	admintest.Run(t, "a lost quorum", func(c *admintest.Cluster) {
		c.Do(func(w *admintest.World) { w.LoseQuorum("cp-2", "cp-3") })
		c.Takes(usual, func() { c.Fails(defrag(c.Timeout(time.Hour), c), fail.Locked, "nothing was changed", "no quorum") })
	})
	admintest.Run(t, "voters that are blocked", func(c *admintest.Cluster) {
		c.Do(func(w *admintest.World) {
			w.LoseQuorum("cp-2")
			w.Host("cp-3").Edit = func(r *state.Report) { r.Phase, r.Member, r.Problem = state.Blocked, nil, "its data is damaged" }
		})
		c.Takes(usual, func() { c.Fails(defrag(c.Timeout(time.Hour), c), fail.Locked, "its data is damaged") })
	})
	admintest.Run(t, "no agent", func(c *admintest.Cluster) {
		c.Do(func(w *admintest.World) { w.LoseQuorum("cp-1", "cp-2", "cp-3") })
		c.Takes(0, func() { c.Fails(defrag(c.Timeout(time.Hour), c), fail.Failed, "no agent answers") })
	})
}

func TestAWaitOutlastsABriefOutage(t *testing.T) {
	admintest.Run(t, "every agent restarts", func(c *admintest.Cluster) {
		c.Do(refusing(fail.NotYet.Errorf("cp-2 is starting")))
		c.After(mended-10*time.Second, func(w *admintest.World) { w.LoseQuorum("cp-1", "cp-2", "cp-3") })
		c.After(mended, mend)
		c.Must(defrag(c.Timeout(time.Hour), c))
		c.Did(made)
	})
}

func TestTheOutcomeOfAChangeIsReportedTruly(t *testing.T) {
	admintest.Run(t, "a refusal that comes after the timeout", func(c *admintest.Cluster) {
		c.Do(func(w *admintest.World) { w.Delay, w.Refusal = 3*time.Second, fail.NotYet.Errorf("cp-2 is starting") })
		c.Fails(defrag(c.Timeout(time.Second), c), fail.Locked, "nothing was changed", "cp-2 is starting")
	})
	admintest.Run(t, "a reply that never comes", func(c *admintest.Cluster) {
		c.Do(func(w *admintest.World) { w.Delay = time.Hour })
		c.Fails(defrag(c.Timeout(5*time.Minute), c), fail.Failed, "may or may not")
		c.Did(made)
	})
	admintest.Run(t, "an interrupt during the call", func(c *admintest.Cluster) {
		c.Do(func(w *admintest.World) { w.Delay = time.Hour })
		ctx, interrupt := context.WithCancelCause(c.Context())
		time.AfterFunc(time.Second, func() { interrupt(errors.New("interrupted")) })
		c.Takes(time.Second, func() { c.Fails(defrag(ctx, c), fail.Failed, "may or may not") })
	})
	admintest.Run(t, "a leader that has just died", func(c *admintest.Cluster) {
		c.Do(func(w *admintest.World) { w.Host("cp-1").Off = true })
		c.After(3*time.Second, mend)
		c.Must(defrag(c.Context(), c))
		c.Did(made)
	})
}
