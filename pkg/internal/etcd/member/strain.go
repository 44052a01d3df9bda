package member

import (
	"sync"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state/timing"
)

// strain gathers the evidence of why a member fails its proofs, so that status can name a cure that fits.
type strain struct {
	profile timing.Profile
	// syncDisk returns when the disks do.
	syncDisk func()

	mu sync.Mutex
	// late is a fading sum of how late the looks have come.
	late time.Duration
	// applyingLooks counts the looks in a row at which the entry after applied was waiting.
	applied       uint64
	applyingLooks int
	syncingSince  time.Time
}

// look takes how late it comes, and the member's indexes.
func (s *strain) look(late time.Duration, applied, committed uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.late += min(late, s.profile.Election) - s.late/(2*looksPerElection)
	if applied != s.applied {
		s.applied, s.applyingLooks = applied, 0
	}
	if committed > applied {
		s.applyingLooks++
	}
}

// tryDisk begins a sync, unless one is under way. etcd's own syncs show in its metrics only once they have ended.
func (s *strain) tryDisk() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.syncingSince.IsZero() {
		return
	}
	s.syncingSince = time.Now()
	go func() {
		s.syncDisk()
		s.mu.Lock()
		defer s.mu.Unlock()
		s.syncingSince = time.Time{}
	}()
}

// cause returns what holds the member up, if anything does. One whose port is closed may be busy with a snapshot on purpose.
func (s *strain) cause(portOpen bool) state.Strain {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case !s.syncingSince.IsZero() && time.Since(s.syncingSince) > s.profile.Election+s.late:
		return state.StrainDisk
	case portOpen && s.late >= s.profile.Proof():
		return state.StrainCPU
	case portOpen && s.applyingLooks >= 2:
		return state.StrainApply
	}
	return ""
}
