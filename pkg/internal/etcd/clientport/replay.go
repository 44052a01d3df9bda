package clientport

import (
	"context"
	"slices"
	"sync"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/admission"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/ranges"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// This file sends a watch its history. etcd would load all of that, again for every thousand revisions, and hold up
// every write meanwhile. So etcd's watch starts at the newest revision, and the history goes out in batches when etcd
// confirms the watch. etcd sends a stream's messages from one goroutine, so nothing newer can overtake those batches.

// farBehind is by how many revisions a client may fall behind, before it must resume through a replay.
const farBehind = 20_000

// errBehind must be Unavailable, on which etcd's client resumes its watches.
var errBehind = status.Error(codes.Unavailable, "the watch has fallen too far behind; watch again from the last revision received")

type replayStream struct {
	grpc.ServerStream
	service *Service
	end     context.CancelCauseFunc

	mu sync.Mutex
	// asked has an entry for each watch that etcd has yet to confirm, in order. It is nil for one without history.
	asked []*replay
	// current is being sent.
	current *replay
	// replayedTo is the newest revision that a replay has reached.
	replayedTo int64
	// broken are the watches whose history was not sent whole. Their later events would leave a gap.
	broken map[int64]bool
}

// replay is the history of one watch, from its request's start revision up to a revision.
type replay struct {
	request *pb.WatchCreateRequest
	upTo    int64
	id      int64
	cancel  context.CancelFunc
}

func (s *replayStream) RecvMsg(m any) error {
	if err := s.ServerStream.RecvMsg(m); err != nil {
		return err
	}
	req, _ := m.(*pb.WatchRequest)
	create, cancel := req.GetCreateRequest(), req.GetCancelRequest()
	var r *replay
	if create.GetStartRevision() > 0 {
		// etcd's watch begins with the newest revision and not after it, or it would report no progress until the next write.
		if newest := s.service.cfg.Etcd.KV().Rev(); create.StartRevision < newest {
			r = &replay{request: proto.CloneOf(create), upTo: newest - 1}
			create.StartRevision = newest
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if create != nil {
		s.asked = append(s.asked, r)
	} else if cancel != nil && s.current != nil && s.current.id == cancel.WatchId {
		s.current.cancel()
	}
	return nil
}

func (s *replayStream) SendMsg(m any) error {
	reply, ok := m.(*pb.WatchResponse)
	switch {
	case !ok:
	case reply.Created:
		return s.confirm(reply)
	case s.withholds(reply):
		return nil
	case len(reply.Events) > 0 && s.service.cfg.Member.Revision()-reply.Events[0].Kv.ModRevision > farBehind:
		// This lets the client advance, however slow it is.
		defer s.end(errBehind)
	}
	return s.ServerStream.SendMsg(m)
}

// withholds reports whether a message would tell the client of revisions that it has not had the events of.
func (s *replayStream) withholds(reply *pb.WatchResponse) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if reply.WatchId == clientv3.InvalidWatchID {
		// It reports progress for all watches. etcd too leaves such a request unanswered while one of them is behind.
		// One from before a replay may have waited in etcd's queue, and would take that watch back.
		return reply.Header.Revision < s.replayedTo || len(s.broken) > 0 ||
			slices.ContainsFunc(s.asked, func(r *replay) bool { return r != nil })
	}
	if reply.Canceled && reply.CompactRevision == 0 {
		delete(s.broken, reply.WatchId)
	}
	return s.broken[reply.WatchId]
}

// confirm sends etcd's answer to the oldest request for a watch, and then that watch's history.
func (s *replayStream) confirm(created *pb.WatchResponse) error {
	ctx, cancel := context.WithCancel(s.Context())
	defer cancel()
	s.mu.Lock()
	r := s.asked[0]
	if s.asked, s.current = s.asked[1:], r; r != nil {
		r.id, r.cancel, s.replayedTo = created.WatchId, cancel, r.upTo
	}
	s.mu.Unlock()
	if err := s.ServerStream.SendMsg(created); err != nil || r == nil || created.Canceled {
		return err
	}
	compacted, err := s.replay(ctx, r, created.Header)
	switch {
	case compacted == 0 && err == nil:
		return nil
	case err != nil && ctx.Err() == nil:
		// The history is unreadable, or one revision is too large. Like a compaction, that makes the client list again.
		klog.ErrorS(err, "Cannot send a watch its history", "key", state.PrintableKey(string(r.request.Key)))
		compacted = r.upTo + 1
	}
	s.mu.Lock()
	if s.broken == nil {
		s.broken = map[int64]bool{}
	}
	s.broken[r.id] = true
	s.mu.Unlock()
	if compacted == 0 {
		return nil
	}
	header := proto.CloneOf(created.Header)
	header.Revision = 0
	return s.ServerStream.SendMsg(&pb.WatchResponse{Header: header, WatchId: r.id, Canceled: true, CompactRevision: compacted})
}

// replay returns the revision of the compaction that has removed a part of the history, or else 0.
func (s *replayStream) replay(ctx context.Context, r *replay, header *pb.ResponseHeader) (compacted int64, err error) {
	service := s.service
	call := callOf(ctx, r.request.Key)
	for from := r.request.StartRevision; from <= r.upTo; {
		batch, err := admission.Admit(ctx, service.admission, call, func(read *admission.Read) (ranges.Batch, error) {
			return service.ranges.History(ctx, read, r.request, from, r.upTo)
		})
		if err != nil || batch.Compacted != 0 {
			return batch.Compacted, err
		}
		service.metrics.replayed.Add(float64(len(batch.Events)))
		for events := batch.Events; len(events) > 0; {
			n := len(events)
			if r.request.Fragment {
				n = fitting(events, int(service.cfg.Etcd.Cfg.MaxRequestBytes))
			}
			reply := &pb.WatchResponse{Header: header, WatchId: r.id, Events: events[:n], Fragment: n < len(events)}
			if err := s.ServerStream.SendMsg(reply); err != nil {
				return 0, err
			}
			events = events[n:]
		}
		from = batch.Next
	}
	return 0, nil
}

// fitting returns how many of the first events fit into so many bytes, and at least one.
func fitting(events []*mvccpb.Event, bytes int) int {
	const framing = 5
	for i, event := range events {
		if bytes -= framing + proto.Size(event); bytes < 0 {
			return max(i, 1)
		}
	}
	return len(events)
}
