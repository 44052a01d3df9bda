package clientport

import (
	"context"
	"slices"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const (
	// maxSightings bounds the file. The certificates that were used longest ago go first.
	maxSightings = 1000
	// useInterval is how far the time of a certificate's last use may be ahead of the file.
	useInterval = 10 * time.Minute
)

// sightings records the consumers' certificates as they are let in, because "certs issue" works offline and tells nobody.
type sightings struct {
	file    state.File[[]state.Sighting]
	changed wake.Signal

	mu sync.Mutex
	// seen has the most recently used last.
	seen    []state.Sighting
	savedAt time.Time
}

func newSightings(file state.File[[]state.Sighting]) *sightings {
	seen, _ := file.ReadOrZero()
	return &sightings{file: file, seen: seen}
}

func (s *sightings) note(peer *pki.Peer) {
	if !peer.Identity.Consumer {
		return
	}
	leaf, now := peer.Identity.Leaf, fault.Now().UTC()
	s.mu.Lock()
	defer s.mu.Unlock()
	before := len(s.seen)
	s.seen = slices.DeleteFunc(s.seen, func(old state.Sighting) bool {
		return old.Key == leaf.Key && old.IssuedAt.Equal(leaf.IssuedAt) && old.Root == leaf.Root
	})
	if first := len(s.seen) == before; first || time.Since(s.savedAt) > useInterval {
		s.savedAt = time.Now()
		s.changed.Notify()
	}
	s.seen = append(s.seen[max(len(s.seen)+1-maxSightings, 0):], state.Sighting{Certificate: leaf, IssuerGeneration: peer.Identity.IssuerGeneration, LastUsed: now, From: peer.From})
}

func (s *sightings) list() []state.Sighting {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.seen)
}

// keepSaved has a goroutine to itself, so that a disk that hangs holds up no client.
func (s *sightings) keepSaved(ctx context.Context) {
	for saved := wake.Epoch(0); s.changed.Wait(ctx, saved, time.Hour); wake.Sleep(ctx, time.Second) {
		if epoch := s.changed.Epoch(); epoch != saved {
			saved = epoch
			if err := s.file.Write(s.list()); err != nil {
				klog.V(1).InfoS("Cannot record the consumers", "reason", err)
			}
		}
	}
}

// Clients lists the consumers that have been let in, and whoever else is connected. The port is nil while it is closed.
func (s *Service) Clients(port *Port) []state.Client {
	return withConnections(state.ClientsOf(s.sightings.list()), port.peers())
}

func withConnections(clients []state.Client, peers []*pki.Peer) []state.Client {
	for _, peer := range peers {
		leaf := peer.Identity.Leaf
		hasKey := func(c state.Client) bool { return c.Key == leaf.Key && c.Root == leaf.Root }
		if usesEtcd(peer) && !slices.ContainsFunc(clients, hasKey) {
			clients = append(clients, state.Client{Sighting: state.Sighting{Certificate: leaf}, Unrecorded: true})
		}
		for i := range clients {
			if c := &clients[i]; hasKey(*c) {
				c.Connected, c.LastUsed = true, fault.Now().UTC()
				if usesEtcd(peer) {
					c.Connections = append(c.Connections, peer.From)
				}
			}
		}
	}
	return clients
}
