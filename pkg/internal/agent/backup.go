package agent

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/netip"
	"os"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const (
	// backupRest is how long a host is passed over after a failure.
	backupRest = time.Minute
	// backupLimit ends a snapshot that crawls, since it keeps its member from routine maintenance.
	backupLimit = time.Hour
	// overdueAfter is how long after its time a snapshot may still be on its way.
	overdueAfter = 10 * time.Minute
	// misdatedAfter is far more than a time service ever steps a clock back.
	misdatedAfter = time.Minute
)

// backups takes the snapshots that the leader asks this host for.
type backups struct {
	asked chan uint64
	// saver is the process of the last snapshot, and store where that went. Only runBackups uses them.
	saver *process.Process
	store string

	mu                sync.Mutex
	state             state.BackupState
	askedAt, failedAt time.Time
}

func (b *backups) report(schedule api.Schedule) state.BackupState {
	b.mu.Lock()
	defer b.mu.Unlock()
	state, now := b.state, fault.Now()
	if state.Taken.Sub(now) > misdatedAfter {
		// It was taken under a clock that was ahead, and would put every later one off.
		state.Taken, state.Location, state.Misdated = time.Time{}, "", []string{state.Location}
	}
	state.Due, state.BackingOff = state.Taken.IsZero() || schedule.Due(state.Taken, now), time.Since(b.failedAt) < backupRest
	if state.Running {
		state.RunningFor = time.Since(b.askedAt)
	}
	state.Overdue = !state.Taken.IsZero() && schedule.Due(state.Taken, now.Add(-overdueAfter))
	return state
}

// forgive lets a new config be tried at once.
func (b *backups) forgive() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.failedAt = time.Time{}
}

func (a *Agent) backUp(_ context.Context, step state.Fenced[uint64]) error {
	b := &a.backups
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.state.Running {
		b.state.Running, b.askedAt = true, time.Now()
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
func (a *Agent) saveBackup(ctx context.Context, last *state.BackupState, serial uint64) error {
	ctx, cancel := context.WithTimeout(ctx, backupLimit)
	defer cancel()
	cfg := a.State().Config
	info, err := a.backups.saveApart(ctx, a.opts.Log, process.SaveRequest{
		Store: cfg.Backup.Store, From: netip.AddrPortFrom(a.Record().Address, cfg.Ports.Client), Credentials: a.bundle.Credentials(),
		Options: backup.Options{
			Cluster: cfg.Name, Keep: int(cfg.Backup.Keep), Compress: cfg.Backup.Compress, Recipients: cfg.Backup.Recipients,
			Neighbours: []datadir.Dir{a.dir()}, Quota: cfg.Storage.Quota,
		},
	})
	if info.Location == "" {
		return err
	}
	klog.InfoS("Saved a snapshot", "location", info.Location, "size", api.Size(info.Size))
	*last = state.BackupState{Taken: fault.Now().UTC(), Location: info.Location, Served: cmp.Or(serial, last.Served), Misdated: info.MisdatedOthers}
	// Without this note a restart only makes the next snapshot due, so the snapshot has not failed.
	noting, cancel := context.WithTimeout(ctx, writeLimit)
	defer cancel()
	note := *last
	if err := a.disk.do(noting, func() error { return a.bundle.BackupFile().Write(note) }); err != nil {
		klog.ErrorS(err, "Cannot note the snapshot")
	}
	return err
}

// saveApart keeps the store out of the agent's process. With a file open on a file system that hangs,
// the agent could neither exit nor start a member, whose exec would close that file.
func (b *backups) saveApart(ctx context.Context, log io.Writer, s process.SaveRequest) (backup.Info, error) {
	if b.saver != nil && b.store == s.Store {
		select {
		case <-b.saver.Exited():
		case <-time.After(time.Second):
			return backup.Info{}, errors.New("the last snapshot made no progress, and is still stuck in the store; mend that file system, or change backup.store")
		}
	}
	// The proxy settings stay, since S3 may need them.
	saver, err := process.SpawnWith(ctx, log, os.Environ())
	if err != nil {
		return backup.Info{}, err
	}
	b.saver, b.store = saver, s.Store
	defer saver.Abandon()
	saved, err := process.Save.Call(ctx, saver.Conn, s)
	if saved.Failure != "" {
		err = errors.New(saved.Failure)
	}
	return saved.Info, err
}
