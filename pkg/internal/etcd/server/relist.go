package server

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// This file makes the clients of a member with wrong data forget it. kube-apiserver lists again when a watch ends as compacted.

const (
	// servedMemory is how long a member remembers a client. It is several times as long as damage goes unnoticed.
	servedMemory = time.Hour
	// maxServed bounds the addresses that go into the cluster state.
	maxServed = 256
	// relistDelay outlasts the drain of that member, so that its clients are watching elsewhere by then.
	relistDelay = drainLimit + time.Second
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

// followDifferences ends the watches of those who may have read from a member that has just been outvoted.
func (m *member) followDifferences(before, now state.Differences) {
	for _, d := range now {
		if d.Outvoted && !before.Outvoted(d.Member) {
			time.AfterFunc(relistDelay, func() {
				m.relists.Store(&d.Clients)
				m.relisted.Notify()
			})
		}
	}
}

// awaitRelist returns true once the watches from that address must end, and false if ctx ends first.
func (m *member) awaitRelist(ctx context.Context, from netip.Addr) bool {
	for {
		select {
		case <-ctx.Done():
			return false
		case <-m.relisted.Since(m.relisted.Epoch()):
			if slices.Contains(*m.relists.Load(), from) {
				return true
			}
		}
	}
}

// watches knows the watches that are open on a stream, so that the member can end them itself.
type watches struct {
	mu    sync.Mutex
	open  map[int64]*pb.ResponseHeader
	ended bool
}

// send forwards one of etcd's messages.
func (w *watches) send(stream grpc.ServerStream, message any) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch reply, _ := message.(*pb.WatchResponse); {
	case w.ended:
		return errDraining
	case reply.GetCanceled():
		delete(w.open, reply.WatchId)
	case reply.GetCreated():
		if w.open == nil {
			w.open = map[int64]*pb.ResponseHeader{}
		}
		w.open[reply.WatchId] = reply.Header
	}
	return stream.SendMsg(message)
}

// endAsCompacted tells each watch that its history is gone.
func (w *watches) endAsCompacted(stream grpc.ServerStream, revision int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.ended = true
	for id, header := range w.open {
		_ = stream.SendMsg(&pb.WatchResponse{Header: header, WatchId: id, Canceled: true, CompactRevision: max(revision, 1)})
	}
}
