// Package backups is the host's part in backups: the snapshots and drills that the leader asks for, and the continuous archive.
package backups

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/agent/hoststate"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const (
	// backOff is how long a host is passed over after a failure.
	backOff = time.Minute
	// backupLimit ends a snapshot that crawls, since it keeps its member from routine maintenance.
	backupLimit = time.Hour
	// overdueAfter is how long after its time a snapshot may still be on its way.
	overdueAfter = 10 * time.Minute
	// misdatedAfter is far more than a time service ever steps a clock back.
	misdatedAfter = time.Minute
)

// Runner takes one snapshot at a time, and remembers the last.
type Runner struct {
	host    *hoststate.Store
	log     io.Writer
	changed func()
	asked   chan uint64
	// saver is the process of the last snapshot, and store is where that went. Only Run uses them.
	saver *process.Process
	store string

	mu                sync.Mutex
	last              state.BackupState
	askedAt, failedAt time.Time
}

// New reads the note of the last snapshot. A damaged note only makes the next snapshot due.
func New(host *hoststate.Store, log io.Writer, changed func()) (*Runner, error) {
	last, err := host.Bundle.BackupFile().ReadOrZero()
	return &Runner{host: host, log: log, changed: changed, asked: make(chan uint64, 1), last: last}, err
}

// Report describes the last snapshot, and whether the next is due.
func (b *Runner) Report() state.BackupState {
	schedule := b.host.State().Config.Backup.Schedule
	b.mu.Lock()
	defer b.mu.Unlock()
	last, now := b.last, fault.Now()
	if last.Taken.Sub(now) > misdatedAfter {
		// It was taken under a clock that was ahead, and would put every later one off.
		last.Taken, last.Location, last.Misdated = time.Time{}, "", []string{last.Location}
	}
	last.Due, last.BackingOff = last.Taken.IsZero() || schedule.Due(last.Taken, now), time.Since(b.failedAt) < backOff
	if last.Running {
		last.RunningFor = time.Since(b.askedAt)
	}
	last.Overdue = !last.Taken.IsZero() && schedule.Due(last.Taken, now.Add(-overdueAfter))
	return last
}

// ResetBackOff lets a new config be tried at once.
func (b *Runner) ResetBackOff() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.failedAt = time.Time{}
}

// Request begins a snapshot unless one is being taken. serial is that of the rollout that waits for it, if one does.
func (b *Runner) Request(serial uint64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.last.Running {
		b.last.Running, b.askedAt = true, time.Now()
		b.asked <- serial
	}
}

// Run takes the requested snapshots until ctx ends.
func (b *Runner) Run(ctx context.Context) {
	for ; ; b.changed() {
		select {
		case <-ctx.Done():
			return
		case serial := <-b.asked:
			b.mu.Lock()
			last := b.last
			b.mu.Unlock()
			err := b.save(ctx, &last, serial)
			b.mu.Lock()
			if b.last, b.last.Running, b.last.Failure = last, false, ""; err != nil {
				klog.ErrorS(err, "A snapshot has failed")
				b.last.Failure, b.failedAt = err.Error(), time.Now()
			}
			b.mu.Unlock()
		}
	}
}

// save succeeds, and updates last, if the snapshot is stored.
func (b *Runner) save(ctx context.Context, last *state.BackupState, serial uint64) error {
	ctx, cancel := context.WithTimeout(ctx, backupLimit)
	defer cancel()
	info, err := b.saveIsolated(ctx, request(b.host))
	if info.Location == "" {
		return err
	}
	klog.InfoS("Saved a snapshot", "location", info.Location, "size", api.Size(info.Size))
	*last = state.BackupState{Taken: fault.Now().UTC(), Location: info.Location, Served: cmp.Or(serial, last.Served), Misdated: info.MisdatedOthers}
	if err != nil {
		klog.ErrorS(err, "Cannot prune the snapshots")
		last.Unpruned = err.Error()
	}
	// Without this note a restart only makes the next snapshot due, so the snapshot has not failed.
	note := *last
	if err := b.host.TryWrite(func() error { return b.host.Bundle.BackupFile().Write(note) }); err != nil {
		klog.ErrorS(err, "Cannot note the snapshot")
	}
	return nil
}

// saveIsolated keeps the store out of the agent's process. With a file open on a file system that hangs,
// the agent could neither exit nor start a member, whose exec would close that file.
func (b *Runner) saveIsolated(ctx context.Context, s process.BackupRequest) (backup.Info, error) {
	if b.saver != nil && b.store == s.Store {
		select {
		case <-b.saver.Exited():
		case <-time.After(time.Second):
			return backup.Info{}, errors.New("the last snapshot made no progress, and is still stuck in the store; mend that file system, or change backup.store")
		}
	}
	saver, err := spawn(ctx, b.log)
	if err != nil {
		return backup.Info{}, err
	}
	b.saver, b.store = saver, s.Store
	defer saver.KillNoWait()
	saved, err := process.Save.Call(ctx, saver.Conn, s)
	if saved.Failure != "" {
		err = errors.New(saved.Failure)
	}
	return saved.Info, err
}
