// Package hoststate owns a host's copy of the cluster state and the record of its member, in memory and on disk.
// A disk that is full, read-only or hung stops only those changes that are promises to other hosts.
package hoststate

import (
	"context"
	"sync"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/host"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Store is safe for concurrent use, except that only one goroutine may call SetRecord and Note.
type Store struct {
	// Bundle gives the host's name, files and credentials. Its State is the one that the agent started with.
	Bundle *bundle.Bundle
	// Adopted signals that a new cluster state is in force, or that another cluster has claimed this host.
	Adopted wake.Signal

	dataDir string
	hooks   Hooks
	// adopting orders the changes of the cluster state, whose writes are too slow to make under mu.
	adopting sync.Mutex
	disk     disk

	mu sync.Mutex
	// inForce is the cluster state that the host runs by, and saved is the last that is known to be on disk.
	inForce, saved state.ClusterState
	record         state.Record
	// recordUnsaved means that the record has notes that are not on disk.
	recordUnsaved bool
	// unwritable says why the host's state is not on disk, if it is not.
	unwritable string
	claim      state.Claim
	claimedAt  time.Time
}

// Hooks tell the agent's other components of changes.
type Hooks struct {
	// Adopting is called with a new cluster state in force, just before Adopted signals it.
	Adopting func()
	// Changed is called whenever the host's report has changed.
	Changed func()
}

// Open reads the host's record. dataDir overrides the config's, unless it is empty.
func Open(b *bundle.Bundle, dataDir string, hooks Hooks) (*Store, error) {
	record, _, err := b.RecordFile().Read()
	if err != nil {
		return nil, err
	}
	s := &Store{Bundle: b, dataDir: dataDir, hooks: hooks, disk: newDisk(), inForce: b.State, saved: b.State, record: record}
	s.record = s.Facts().RecordRunning()
	return s, s.checkLevel(b.State)
}

// Name is the host's name.
func (s *Store) Name() string { return s.Bundle.HostName }

// Facts returns the cluster state in force and the record, as of one moment.
func (s *Store) Facts() host.Facts {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.facts()
}

func (s *Store) facts() host.Facts {
	f := host.Facts{Name: s.Name(), State: s.inForce, Record: s.record, ByToken: s.Bundle.ByToken}
	if time.Since(s.claimedAt) < claimMemory {
		f.Claim = s.claim
	}
	return f
}

// claimMemory lets a founder go on once the cluster that claimed its address has been taken down.
const claimMemory = time.Minute

// Hear notes a claim that concerns this host. Verified means that the host knows the sender.
func (s *Store) Hear(claim state.Claim, verified bool) {
	s.mu.Lock()
	f := s.facts()
	heeded := f.Heeds(claim, verified)
	if heeded {
		s.claim, s.claimedAt = claim, time.Now()
	}
	s.mu.Unlock()
	if heeded && f.Claim.Cluster != claim.Cluster {
		s.Adopted.Notify()
		s.hooks.Changed()
	}
}

// State returns the cluster state in force.
func (s *Store) State() state.ClusterState { return s.Facts().State }

// Record returns the host's record of its member.
func (s *Store) Record() state.Record { return s.Facts().Record }

// Dir is the member's data directory.
func (s *Store) Dir() datadir.Dir { return datadir.Of(new(s.State().Config), s.Name(), s.dataDir) }

// Describe fills in this component's part of a report, and drops the part of a member that a restore has replaced.
func (s *Store) Describe(r *state.Report) {
	r.Name, r.DataDir = s.Name(), s.Dir().Data
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.State, r.MemberID = s.inForce, s.record.MemberID; s.inForce.Newer(s.saved) {
		r.State, r.Unsaved = s.saved, new(s.inForce)
	}
	r.Uncordoned = s.record.Uncordoned
	if s.unwritable != "" {
		r.AddProblem(problem.BundleUnwritable.New("%s", s.unwritable))
	}
	s.facts().HideSuperseded(r)
}

// Adopt puts d in force if it is newer than the host's copy. The first state that names a cluster pins it.
// A host that cannot write d still runs by it, and says so in its report. A state above this release's level is ignored.
func (s *Store) Adopt(d state.ClusterState) {
	s.adopting.Lock()
	defer s.adopting.Unlock()
	if s.Facts().Admits(d) && s.checkLevel(d) == nil {
		d.Config.Default()
		s.save(d)
		s.putInForce(d)
	}
}

func (s *Store) checkLevel(d state.ClusterState) error {
	return d.Level.Admits("the etcdpivot on "+s.Name(), state.CurrentLevel)
}

// Confirm is Adopt for a leader that counts on the host. It fails unless d, or a newer state, is on disk.
func (s *Store) Confirm(d state.ClusterState) error {
	if err := s.checkLevel(d); err != nil {
		return err
	}
	s.Adopt(d)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case d.Newer(s.inForce):
		return fail.Unsafe.Errorf("%s has been a member of cluster %s", s.Name(), s.record.Cluster.ID)
	case d.Newer(s.saved):
		return problem.BundleUnwritable.New("%s", s.unwritable)
	}
	return nil
}

// BeginRestore is the fence of a restore: once d is on this host's disk, the host never runs its old member again.
func (s *Store) BeginRestore(d state.ClusterState, own host.RestoreFacts) error {
	s.adopting.Lock()
	defer s.adopting.Unlock()
	d.Config.Default()
	f := s.Facts()
	if err := s.checkLevel(d); err != nil {
		return err
	}
	switch commits, err := f.AdmitRestore(d, own); {
	case err != nil:
		return err
	case commits:
		// No other host has d yet, so it comes into force only once it is on disk.
		if err := s.disk.do(context.Background(), func() error { return s.writeState(d) }); err != nil {
			return fail.Unsafe.Errorf("nothing was changed, for %s cannot record the new cluster: %w; make that disk writable, with room", s.Name(), err)
		}
	case f.Admits(d):
		s.save(d)
	default:
		return nil
	}
	s.putInForce(d)
	return nil
}

// MemberStarted ends a founding, and pins the cluster that was founded.
func (s *Store) MemberStarted() error {
	s.adopting.Lock()
	record, err := s.Facts().RecordStarted()
	if err == nil {
		err = s.SetRecord(record)
	}
	s.adopting.Unlock()
	if f := s.Facts(); err == nil && !f.State.Cluster.Known() {
		s.Adopt(f.FirstState())
	}
	return err
}

func (s *Store) putInForce(d state.ClusterState) {
	s.mu.Lock()
	s.inForce = d
	s.mu.Unlock()
	s.hooks.Adopting()
	s.Adopted.Notify()
	s.hooks.Changed()
}
