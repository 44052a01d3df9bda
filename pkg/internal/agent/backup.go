package agent

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup"
	"github.com/etcdpivot/etcdpivot/pkg/internal/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/wire"
)

const (
	// backupRest is how long a host is passed over after a failure.
	backupRest = time.Minute
	// backupLimit ends a snapshot that hangs, since it keeps its member from being defragmented.
	backupLimit = time.Hour
)

// backups takes the snapshots that the leader asks this host for.
type backups struct {
	asked chan uint64

	mu       sync.Mutex
	state    plan.BackupState
	failedAt time.Time
}

func (b *backups) report(schedule api.Schedule) plan.BackupState {
	b.mu.Lock()
	defer b.mu.Unlock()
	state := b.state
	state.Due, state.Resting = state.Taken.IsZero() || schedule.Due(state.Taken, fault.Now()), time.Since(b.failedAt) < backupRest
	return state
}

// forgive lets a new config be tried at once.
func (b *backups) forgive() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.failedAt = time.Time{}
}

func (a *Agent) backUp(_ context.Context, step wire.Fenced[uint64]) error {
	b := &a.backups
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.state.Running {
		b.state.Running = true
		b.asked <- step.Value
	}
	return nil
}

func (a *Agent) runBackups(ctx context.Context) {
	for b := &a.backups; ; a.notify() {
		select {
		case <-ctx.Done():
			return
		case serial := <-b.asked:
			b.mu.Lock()
			state := b.state
			b.mu.Unlock()
			err := a.saveBackup(ctx, &state, serial)
			b.mu.Lock()
			if b.state, b.state.Running, b.state.Failure = state, false, ""; err != nil {
				klog.ErrorS(err, "A snapshot has failed")
				b.state.Failure, b.failedAt = err.Error(), time.Now()
			}
			b.mu.Unlock()
		}
	}
}

// saveBackup updates state if the snapshot is stored, even though pruning may have failed.
func (a *Agent) saveBackup(ctx context.Context, state *plan.BackupState, serial uint64) error {
	ctx, cancel := context.WithTimeout(ctx, backupLimit)
	defer cancel()
	cfg := a.Desired().Config
	info, err := backup.Save(ctx, cfg.Backup.Store, backup.FromMember(a.Record().Address, cfg.Ports.Client, a.bundle.Credentials()),
		backup.Options{Cluster: cfg.Name, Keep: int(cfg.Backup.Keep), Compress: cfg.Backup.Compress, Recipients: cfg.Backup.Recipients})
	if info.Location == "" {
		return err
	}
	klog.InfoS("Saved a snapshot", "location", info.Location, "size", api.Size(info.Size))
	*state = plan.BackupState{Taken: fault.Now().UTC(), Location: info.Location, Served: cmp.Or(serial, state.Served)}
	return errors.Join(err, a.bundle.BackupFile().Write(*state))
}
