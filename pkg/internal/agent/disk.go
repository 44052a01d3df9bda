package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// writeLimit is how long the agent waits for a write that it can go on without.
const writeLimit = 2 * time.Second

// disk makes the writes to the host's state one at a time, and lets a caller stop waiting for one that hangs.
type disk struct{ turn chan struct{} }

func newDisk() disk { return disk{make(chan struct{}, 1)} }

// do runs write to its end even if ctx ends first, unless it has not begun by then.
func (d disk) do(ctx context.Context, write func() error) error {
	done := make(chan error, 1)
	select {
	case d.turn <- struct{}{}:
		go func() {
			defer func() { <-d.turn }()
			done <- write()
		}()
	case <-ctx.Done():
	}
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return errors.New("the disk does not answer")
	}
}

// updateRecord has the change on disk before anyone can act on it. One goroutine changes the record.
func (a *Agent) updateRecord(change func(*state.Record)) error {
	old := a.Record()
	record := old
	if change(&record); record == old {
		return nil
	}
	return a.disk.do(context.Background(), func() error {
		if err := a.bundle.RecordFile().Write(record); err != nil {
			return err
		}
		a.mu.Lock()
		defer a.mu.Unlock()
		a.record = record
		return nil
	})
}

// noteInRecord is updateRecord for a change that promises nothing, and so may reach the disk later.
func (a *Agent) noteInRecord(change func(*state.Record)) {
	a.mu.Lock()
	old := a.record
	change(&a.record)
	changed := a.record != old
	a.recordUnsaved = a.recordUnsaved || changed
	a.mu.Unlock()
	if changed {
		a.save(a.State())
	}
}

// keepSaved makes up for writes that have failed, and mends files that are damaged or gone.
func (a *Agent) keepSaved(ctx context.Context) {
	for wake.Sleep(ctx, upkeepInterval) {
		// A bundle that was moved away is not brought back.
		if _, err := os.Stat(a.bundle.CAFile()); err == nil {
			a.save(a.State())
		}
	}
}

// save writes what the disk lacks of d and of the record, and notes a failure for status.
func (a *Agent) save(d state.ClusterState) {
	ctx, cancel := context.WithTimeout(context.Background(), writeLimit)
	defer cancel()
	var problem string
	if err := a.disk.do(ctx, func() error { return cmp.Or(a.writeDesired(d), a.writeRecord()) }); err != nil {
		// The name of the temporary file would change the message each time.
		problem = fmt.Sprintf("it cannot write %s or the record beside it (%v), and would forget the latest changes in a restart; make that disk writable, with room",
			a.bundle.StateFile(), rootCause(err))
	}
	a.mu.Lock()
	news := a.unwritable != problem
	a.unwritable = problem
	a.mu.Unlock()
	if news && problem != "" {
		klog.ErrorS(errors.New(problem), "Cannot save this host's state")
	}
	if news {
		a.notify()
	}
}

func rootCause(err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	return err
}

// writeDesired leaves a file alone that is as new as d. It runs on the disk's turn.
func (a *Agent) writeDesired(d state.ClusterState) error {
	stored, err := a.bundle.StateFile().ReadOrZero()
	if err != nil || !d.Cluster.Known() {
		return err
	}
	if stored.Cluster != d.Cluster && !stored.Newer(d) || d.Newer(stored) {
		if err := a.bundle.StateFile().Write(d); err != nil {
			return err
		}
		// This copy is for people to read; desired.json is the one that counts.
		if err := a.bundle.WriteConfig(d.Config); err != nil {
			klog.ErrorS(err, "Cannot update cluster.yaml")
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if d.Newer(a.saved) {
		a.saved = d
	}
	return nil
}

// writeRecord runs on the disk's turn.
func (a *Agent) writeRecord() error {
	_, found, err := a.bundle.RecordFile().Read()
	a.mu.Lock()
	record, unsaved := a.record, a.recordUnsaved
	a.mu.Unlock()
	if errors.Is(err, state.ErrNewer) || err == nil && !unsaved && (found || record == state.Record{}) {
		return err
	}
	if err := a.bundle.RecordFile().Write(record); err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.recordUnsaved = a.record != record
	return nil
}
