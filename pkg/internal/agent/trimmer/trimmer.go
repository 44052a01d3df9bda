// Package trimmer keeps the data that a host has set aside from taking more room than it needs. It works beside the
// supervisor, so that reading an old copy through delays no repair.
package trimmer

import (
	"context"
	"io"
	"time"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/internal/agent/hoststate"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
)

// lookInterval is how soon a new copy is noticed.
const lookInterval = time.Second

// Trimmer also trims the copies that an earlier release has set aside.
type Trimmer struct {
	Store *hoststate.Store
	// Log receives the log of the processes that read the copies.
	Log io.Writer

	// asked cuts the pause between two passes short, and passed counts the passes that have ended.
	asked, passed wake.Signal
}

// Run returns when ctx ends. It tries each piece of work once, so that a damaged copy is not read over and over.
func (t *Trimmer) Run(ctx context.Context) {
	unpadded, tried := map[datadir.Dir]bool{}, map[datadir.Trimming]bool{}
	for ctx.Err() == nil {
		asked := t.asked.Epoch()
		for _, aside := range t.Store.Dir().SetAsideCopies() {
			// Someone may be running etcd on it.
			if aside.CheckUnlocked() != nil {
				continue
			}
			if !unpadded[aside] {
				unpadded[aside] = true
				logFailure(aside, aside.DropPadding())
			}
			if work, due := aside.Trimming(t.Store.State().Replaced); due && !tried[work] {
				tried[work] = true
				fault.Point("trimming")
				_, err := process.CallSideJob(ctx, t.Log, process.Trim, work)
				logFailure(aside, err)
			}
		}
		t.passed.Notify()
		t.asked.Wait(ctx, asked, lookInterval)
	}
}

// CatchUp waits until the copies that exist now have been trimmed, or ctx has ended.
func (t *Trimmer) CatchUp(ctx context.Context) error {
	// The first pass to end may have begun before the newest copy was made.
	for range 2 {
		passed := t.passed.Since(t.passed.Epoch())
		t.asked.Notify()
		select {
		case <-passed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func logFailure(aside datadir.Dir, err error) {
	if err != nil {
		klog.InfoS("Data that was set aside is not trimmed", "path", aside.Data, "reason", err)
	}
}
