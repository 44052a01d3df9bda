package clientport

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state/timing"
)

// leaderlessElections is for how many election timeouts etcd keeps an open stream that requires a leader, while there is none.
const leaderlessElections = 3

// longStream is a watch or a lease's keep-alive stream, which the member can end.
type longStream struct {
	grpc.ServerStream
	ctx     context.Context
	read    atomic.Bool
	watches watches
}

func (s *longStream) Context() context.Context { return s.ctx }

func (s *longStream) SendMsg(m any) error { return s.watches.send(s.ServerStream, m) }

func (s *longStream) RecvMsg(m any) error {
	s.read.Store(true)
	return s.ServerStream.RecvMsg(m)
}

// outlastElection serves the stream again if etcd refuses it for want of a leader, and one is elected soon. The refusal would end
// the client's watches for good, and a dead leader's clients arrive just while its successor is being elected.
func (s *longStream) outlastElection(profile timing.Profile, hasLeader func() bool, serve func() error) error {
	patience, cancel := context.WithTimeout(s.ctx, leaderlessElections*profile.Election)
	defer cancel()
	for {
		err := serve()
		// The requests that have been read cannot be served again.
		if !errors.Is(err, rpctypes.ErrGRPCNoLeader) || s.read.Load() {
			return err
		}
		for elected := false; !elected; elected = hasLeader() {
			if !wake.Sleep(patience, profile.Heartbeat/10) {
				return err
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
