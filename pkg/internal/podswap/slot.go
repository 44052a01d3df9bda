// Package podswap replaces a host's static pod by starting the new one beside it. The old pod hands the
// host over, stays to watch the new one on trial, and takes the host back if that fails. Replacing
// the manifest in place would stop the member for 11 s or more, and leave nobody to undo it.
//
// The two pods share the bundle, and agree through a record and two locks in it.
package podswap

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/atomicfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/render"
)

// Slot is this process's pod.
type Slot struct {
	// Name is one of render.NodeNames. Revision is that of the config that the pod was rendered from.
	Name, Revision string
	Bundle         bundle.Dir
	Manifests      string

	// mu orders this process's changes to the record. The other pod writes it only once this one's manifest is gone.
	mu sync.Mutex
}

// record says whose turn it is. Without one, the host has only ever had one pod.
type record struct {
	Active string `json:"active"`
	// Candidate is the revision in the other slot, started Since for that Version of the config.
	Candidate string    `json:"candidate,omitempty"`
	Version   uint64    `json:"version,omitempty"`
	Since     time.Time `json:"since,omitzero"`
	// Trial means that the candidate has the host, since Since.
	Trial bool `json:"trial,omitempty"`
	// Failure is why the candidate of Version was given up.
	Failure string `json:"failure,omitempty"`
}

// credentials are what a pod that stands by says of itself. They count while it holds the standby lock.
type credentials struct {
	Revision string `json:"revision"`
	Etcd     string `json:"etcd"`
}

const hostLock, standbyLock = "pod.lock", "standby.lock"

func recordFile(dir bundle.Dir) bundle.Stored[record] {
	return bundle.Stored[record](dir.Path(bundle.StateDir, "pod.json"))
}

// InCharge reports whether a rollout has put a pod in force on the host, which an older manifest must not replace.
func InCharge(dir bundle.Dir, manifests string) bool {
	r, found, _ := recordFile(dir).Read()
	return found && (&Slot{Manifests: manifests}).hasManifest(r.Active)
}

func (s *Slot) standbyFile() bundle.Stored[credentials] {
	return bundle.Stored[credentials](s.Bundle.Path(bundle.StateDir, "standby.json"))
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

// read takes a record that cannot be read for none: the locks still keep two agents apart.
func (s *Slot) read() record {
	r, _, _ := recordFile(s.Bundle).Read()
	return r
}

func (s *Slot) write(r record) error { return recordFile(s.Bundle).Write(r) }

// lock returns nil if the other pod holds it. The kernel frees it when its holder dies.
func (s *Slot) lock(name string) (*os.File, error) {
	path := s.Bundle.Path(bundle.StateDir, name)
	if err := atomicfile.MkdirAll(filepath.Dir(path), atomicfile.Public); err != nil {
		return nil, err
	}
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, atomicfile.Secret)
	if err != nil {
		return nil, err
	}
	if err = syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err == nil {
		return f, nil
	}
	if _ = f.Close(); errors.Is(err, syscall.EWOULDBLOCK) {
		err = nil
	}
	return nil, err
}

func (s *Slot) heldByOther(name string) bool {
	f, err := s.lock(name)
	if f != nil {
		_ = f.Close()
	}
	return f == nil && err == nil
}
