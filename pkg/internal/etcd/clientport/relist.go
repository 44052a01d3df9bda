package clientport

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state/timing"
)

// This file makes the clients of a member with wrong data forget it. kube-apiserver lists again when a watch ends as compacted.

const (
	// servedMemory is how long a member remembers a client. It is several times as long as damage goes unnoticed.
	servedMemory = time.Hour
	// maxServed bounds the addresses that go into the cluster state.
	maxServed = 256
)

// served remembers when each address last had a client of etcd connected.
type served struct {
	mu   sync.Mutex
	last map[netip.Addr]time.Time
}

func (s *served) note(peer *pki.Peer) {
	if !usesEtcd(peer) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.last == nil {
		s.last = map[netip.Addr]time.Time{}
	}
	s.last[peer.From] = time.Now()
}

// lately lists the addresses, the most recent first.
func (s *served) lately(connected []*pki.Peer) []netip.Addr {
	for _, peer := range connected {
		s.note(peer)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.last, func(_ netip.Addr, at time.Time) bool { return time.Since(at) > servedMemory })
	addresses := slices.SortedFunc(maps.Keys(s.last), func(a, b netip.Addr) int { return s.last[b].Compare(s.last[a]) })
	return addresses[:min(len(addresses), maxServed)]
}

// ServedLately lists the addresses that may have read from this member, the most recent first.
// The port is nil while it is closed.
func (s *Service) ServedLately(port *Port) []netip.Addr { return s.served.lately(port.peers()) }

// FollowDifferences ends the watches of those who may have read from a member that has just been outvoted.
func (s *Service) FollowDifferences(before, now state.Differences) {
	// This outlasts the drain of that member, so that its clients are watching elsewhere by then.
	relistDelay := timing.Of(s.cfg.Settings.Timing).Stalled() + time.Second
	for _, d := range now {
		if d.Outvoted && !before.Outvoted(d.Member) {
			time.AfterFunc(relistDelay, func() {
				s.relists.Store(&d.Clients)
				s.relisted.Notify()
			})
		}
	}
}

// awaitRelist returns true once the watches from that address must end, and false if ctx ends first.
func (s *Service) awaitRelist(ctx context.Context, from netip.Addr) bool {
	for {
		select {
		case <-ctx.Done():
			return false
		case <-s.relisted.Since(s.relisted.Epoch()):
			if slices.Contains(*s.relists.Load(), from) {
				return true
			}
		}
	}
}
