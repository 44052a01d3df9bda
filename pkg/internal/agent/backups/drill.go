package backups

import (
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Drills restores the newest backup into a scratch file when the leader asks, and remembers the result.
type Drills struct {
	*Store
	changed func()
	asked   chan struct{}

	mu   sync.Mutex
	last state.DrillState
}

// NewDrills reads the note of the last drill. A damaged note only makes the next one due.
func NewDrills(store *Store, changed func()) (*Drills, error) {
	last, err := store.Host.Bundle.DrillFile().ReadOrZero()
	return &Drills{Store: store, changed: changed, asked: make(chan struct{}, 1), last: last}, err
}

// Report is zero while drills are off.
func (d *Drills) Report() state.DrillState {
	schedule := d.Host.State().Config.Backup.Drill.Schedule
	if schedule == "" {
		return state.DrillState{}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	last, now := d.last, fault.Now()
	// One that has failed is repeated soon, so that mending its cause shows.
	last.Due = last.Ended.IsZero() || last.Ended.Sub(now) > misdatedAfter || schedule.Due(last.Ended, now) || last.Failure != "" && now.Sub(last.Ended) > overdueAfter
	return last
}

// Request begins a drill unless one is under way.
func (d *Drills) Request() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.last.Running {
		d.last.Running = true
		d.asked <- struct{}{}
	}
}

// Run carries out the requested drills until ctx ends.
func (d *Drills) Run(ctx context.Context) {
	for ; ; d.changed() {
		select {
		case <-ctx.Done():
			return
		case <-d.asked:
		}
		revision, err := d.drill(ctx)
		if ctx.Err() != nil {
			return
		}
		result := state.DrillState{Ended: fault.Now().UTC().Truncate(time.Millisecond), Revision: revision}
		if err != nil {
			result.Failure = err.Error()
		}
		klog.InfoS("A drill has ended", "revision", revision, "failure", result.Failure)
		if err := d.Host.TryWrite(func() error { return d.Host.Bundle.DrillFile().Write(result) }); err != nil {
			klog.ErrorS(err, "Cannot note the drill")
		}
		d.mu.Lock()
		d.last = result
		d.mu.Unlock()
	}
}

func (d *Drills) drill(ctx context.Context) (int64, error) {
	opts := d.request().Options
	opts.ClockOffset = d.clock.offset()
	open := d.openOptions(opts)
	if len(open.IdentityFiles) == 0 && len(opts.Recipients) > 0 {
		return 0, fmt.Errorf("the backups are encrypted; put a recipient's private key into %s on each node, or turn backup.drill off", d.Host.Bundle.DrillIdentity())
	}
	return isolated(ctx, d.Store, backupLimit, process.Drill, process.DrillRequest{Shelf: opts.Shelf, Options: open})
}
