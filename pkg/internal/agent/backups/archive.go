package backups

import (
	"context"
	"reflect"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const (
	archivePoll, archiveRetry = 250 * time.Millisecond, 5 * time.Second
	// linger lets a former leader go on until its successor has found its place. Two archivers do no harm.
	linger = 5 * time.Second
)

// Archive runs the archiver, in a process of its own, while the host's member leads.
type Archive struct {
	*Store
	Leads   func() bool
	Changed func()

	mu    sync.Mutex
	state *state.ArchiveState
}

// Report is nil unless the host is to archive.
func (a *Archive) Report() *state.ArchiveState {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.state
}

func (a *Archive) report(now *state.ArchiveState) {
	a.mu.Lock()
	before := a.state
	a.state = now
	a.mu.Unlock()
	if before == nil || now == nil || before.Problem != now.Problem || before.Checked != now.Checked || (before.GapFor > 0) != (now.GapFor > 0) ||
		(before.Fork == nil) != (now.Fork == nil) {
		a.Changed()
	}
}

func (a *Archive) wanted() bool {
	d := a.Host.State()
	return d.Config.Backup.Continuous.Enabled && d.Installed && d.Migration == nil
}

// Run returns when ctx ends.
func (a *Archive) Run(ctx context.Context) {
	var failingSince time.Time
	for wake.Sleep(ctx, archivePoll) {
		if epoch := a.Host.Adopted.Epoch(); !a.wanted() || !a.Leads() || !a.clock.compared() {
			if a.Report() != nil {
				a.report(nil)
			}
			if !a.wanted() {
				a.Host.Adopted.Wait(ctx, epoch, time.Hour)
			}
			continue
		}
		if err := a.archive(ctx); err != nil && ctx.Err() == nil {
			if last := a.Report(); last == nil || last.Problem != err.Error() {
				failingSince = time.Now()
				klog.ErrorS(err, "Cannot archive")
			}
			a.report(&state.ArchiveState{Problem: err.Error(), Unsaved: time.Since(failingSince)})
			a.Host.Adopted.Wait(ctx, a.Host.Adopted.Epoch(), archiveRetry)
		}
	}
}

// archive returns nil when the leader or the settings have changed.
func (a *Archive) archive(ctx context.Context) error {
	a.awaitTrimming(ctx)
	settings := a.request()
	if err := a.CheckShared(ctx, a.Host.State().Config.Backup.Dir()); err != nil {
		return err
	}
	helper, err := process.SpawnSideJob(ctx, a.helper.log)
	if err != nil {
		return err
	}
	defer helper.KillNoWait()
	started := settings
	started.Options.ClockOffset = a.clock.offset()
	if err := process.Archive.Send(ctx, helper.Conn, started); err != nil {
		return err
	}
	for led := time.Now(); time.Since(led) < linger && a.wanted() && reflect.DeepEqual(settings, a.request()); {
		asking, cancel := context.WithTimeout(ctx, lookLimit)
		now, err := process.ArchiveState.Call(asking, helper.Conn, a.clock.offset())
		cancel()
		if err != nil {
			return err
		}
		a.report(&now)
		if a.Leads() {
			led = time.Now()
		}
		wake.Sleep(ctx, archivePoll)
	}
	a.report(nil)
	return nil
}
