package hoststate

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

const (
	// writeLimit is how long the agent waits for a write that it can go on without.
	writeLimit = 2 * time.Second
	// checkInterval is how often the files are compared with what they should hold.
	checkInterval = 5 * time.Second
)

// disk makes the writes to the host's state one at a time, and lets a caller stop waiting for one that hangs.
type disk struct{ lock chan struct{} }

func newDisk() disk { return disk{make(chan struct{}, 1)} }

// do runs write to its end even if ctx ends first, unless it has not begun by then.
func (d disk) do(ctx context.Context, write func() error) error {
	done := make(chan error, 1)
	select {
	case d.lock <- struct{}{}:
		go func() {
			defer func() { <-d.lock }()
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

// SetRecord has the record on disk before anyone can act on it.
func (s *Store) SetRecord(record state.Record) error {
	if record == s.Record() {
		return nil
	}
	return s.disk.do(context.Background(), func() error {
		// The caller may have read the record before a cordon was given back.
		record.Uncordoned = s.Record().Uncordoned
		if err := s.Bundle.RecordFile().Write(record); err != nil {
			return err
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		record.Uncordoned = s.record.Uncordoned
		s.record = record
		return nil
	})
}

// GiveBackCordon notes that the host no longer needs that cordon, and reports whether that is news.
func (s *Store) GiveBackCordon(_ context.Context, cordon state.Cordon) (changed bool, _ error) {
	s.Note(func(r *state.Record) { changed, r.Uncordoned = !r.Uncordoned.Same(cordon), cordon })
	s.hooks.Changed()
	return changed, nil
}

// TryWrite makes a write to the bundle that the host can go on without, and does not wait long for it.
func (s *Store) TryWrite(write func() error) error {
	ctx, cancel := context.WithTimeout(context.Background(), writeLimit)
	defer cancel()
	return s.disk.do(ctx, write)
}

// Note is SetRecord for a change that promises nothing, and so may reach the disk later.
func (s *Store) Note(change func(*state.Record)) {
	s.mu.Lock()
	old := s.record
	change(&s.record)
	changed := s.record != old
	s.recordUnsaved = s.recordUnsaved || changed
	s.mu.Unlock()
	if changed {
		s.save(s.State())
	}
}

// KeepSaved makes up for writes that have failed, and mends files that are damaged or gone.
func (s *Store) KeepSaved(ctx context.Context) {
	for wake.Sleep(ctx, checkInterval) {
		// A bundle that was moved away is not brought back.
		if _, err := os.Stat(s.Bundle.CAFile()); err == nil {
			s.save(s.State())
		}
	}
}

// save writes what the disk lacks of d and of the record, and notes a failure for status.
func (s *Store) save(d state.ClusterState) {
	var problem string
	if err := s.TryWrite(func() error { return cmp.Or(s.writeState(d), s.writeRecord()) }); err != nil {
		// The name of the temporary file would change the message each time.
		problem = fmt.Sprintf("it cannot write %s or the record beside it (%v), and would forget the latest changes in a restart",
			s.Bundle.StateFile(), rootCause(err))
	}
	s.mu.Lock()
	changed := s.unwritable != problem
	s.unwritable = problem
	s.mu.Unlock()
	if changed && problem != "" {
		klog.ErrorS(errors.New(problem), "Cannot save this host's state")
	}
	if changed {
		s.hooks.Changed()
	}
}

func rootCause(err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	return err
}

// writeState leaves a file alone that is as new as d. It runs with the disk's lock.
func (s *Store) writeState(d state.ClusterState) error {
	stored, err := s.Bundle.StateFile().ReadOrZero()
	if err != nil || !d.Cluster.Known() {
		return err
	}
	if stored.Cluster != d.Cluster && !stored.Newer(d) || d.Newer(stored) {
		if err := s.Bundle.StateFile().Write(d); err != nil {
			return err
		}
		// This copy is for people to read; desired.json is the one that counts.
		if err := s.Bundle.WriteConfig(d.Config); err != nil {
			klog.ErrorS(err, "Cannot update cluster.yaml")
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if d.Newer(s.saved) {
		s.saved = d
	}
	return nil
}

// writeRecord runs with the disk's lock.
func (s *Store) writeRecord() error {
	_, found, err := s.Bundle.RecordFile().Read()
	s.mu.Lock()
	record, unsaved := s.record, s.recordUnsaved
	s.mu.Unlock()
	if errors.Is(err, state.ErrNewer) || err == nil && !unsaved && (found || record == state.Record{}) {
		return err
	}
	if err := s.Bundle.RecordFile().Write(record); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.recordUnsaved = s.record != record
	return nil
}
