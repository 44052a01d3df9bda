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
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
)

// lookInterval is how soon a new copy is noticed.
const lookInterval = time.Second

// Trimmer also trims the copies that an earlier release has set aside.
type Trimmer struct {
	Store *hoststate.Store
	// Log receives the log of the processes that read the copies.
	Log io.Writer
}

// Run returns when ctx ends. It tries each piece of work once, so that a damaged copy is not read over and over.
func (t *Trimmer) Run(ctx context.Context) {
	unpadded, tried := map[datadir.Dir]bool{}, map[datadir.Trimming]bool{}
	for wake.Sleep(ctx, lookInterval) {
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
				_, err := process.CallIsolated(ctx, t.Log, process.Trim, work)
				logFailure(aside, err)
			}
		}
	}
}

func logFailure(aside datadir.Dir, err error) {
	if err != nil {
		klog.InfoS("Data that was set aside is not trimmed", "path", aside.Data, "reason", err)
	}
}
