// Package rollout lets the agent replace its static pod by starting the new one beside it. The old pod hands over,
// watches the new one during a trial, and takes over again if the trial fails. Replacing the manifest in place would
// stop the member for 11 s or more, and leave nothing to roll it back.
//
// The two pods share the bundle, and agree through a record and locks in it.
package rollout

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/render"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Slot is this process's pod.
type Slot struct {
	// Name is one of render.NodeNames. Revision is that of the config that the pod was rendered from.
	Name, Revision string
	Bundle         bundle.Dir
	Manifests      string

	// mu orders this process's changes to the record. The other pod writes it only once it is the active one.
	mu sync.Mutex
	// waitingSince is when this process began to wait for the candidate. Reboots and clock steps do not use up the timeout.
	waitingSince time.Time
	// recordChanged signals that this process has written the record.
	recordChanged wake.Signal
	// candidateLock is held while this pod is the candidate, so that the other pod can tell that it is alive.
	candidateLock *os.File
}

// hostLock is held by the pod that runs the agent.
const hostLock = "host"

func (s *Slot) recordFile() state.File[state.PodRecord] {
	return state.File[state.PodRecord](s.Bundle.Path(bundle.StateDir, "pod.json"))
}

func (s *Slot) candidateFile(name string) state.File[state.PodCandidate] {
	return state.File[state.PodCandidate](s.Bundle.Path(bundle.StateDir, name+".json"))
}

func (s *Slot) other() string {
	if s.Name == render.NodeNames[0] {
		return render.NodeNames[1]
	}
	return render.NodeNames[0]
}

func (s *Slot) manifest(name string) string { return filepath.Join(s.Manifests, name+".yaml") }

func (s *Slot) hasManifest(name string) bool {
	_, err := os.Stat(s.manifest(name))
	return !errors.Is(err, fs.ErrNotExist)
}

func (s *Slot) removeManifest(name string) error {
	if !s.hasManifest(name) {
		return nil
	}
	return errors.Join(os.Remove(s.manifest(name)), atomicfile.SyncDir(s.Manifests))
}

// read treats an unreadable record as empty. The locks still prevent two agents from running at once.
func (s *Slot) read() state.PodRecord {
	r, _, _ := s.recordFile().Read()
	return r
}

func (s *Slot) write(r state.PodRecord) error {
	if err := s.recordFile().Write(r); err != nil {
		return err
	}
	s.recordChanged.Notify()
	return nil
}

// lock returns nil if the lock is already held. The kernel releases a lock when its process dies.
func (s *Slot) lock(name string, how int) (*os.File, error) {
	path := s.Bundle.Path(bundle.StateDir, name+".lock")
	if err := atomicfile.MkdirAll(filepath.Dir(path), atomicfile.Public); err != nil {
		return nil, err
	}
	// Opened for reading, a lock that exists works on a disk that has turned read-only.
	f, err := os.OpenFile(path, os.O_RDONLY|os.O_CREATE, atomicfile.Secret)
	if err != nil {
		return nil, err
	}
	if err = syscall.Flock(int(f.Fd()), how|syscall.LOCK_NB); err == nil {
		return f, nil
	}
	if _ = f.Close(); errors.Is(err, syscall.EWOULDBLOCK) {
		err = nil
	}
	return nil, err
}

// held tests the lock in shared mode, so that two concurrent tests do not mistake each other for its owner.
func (s *Slot) held(name string) bool {
	f, err := s.lock(name, syscall.LOCK_SH)
	if f != nil {
		_ = f.Close()
	}
	return f == nil && err == nil
}
