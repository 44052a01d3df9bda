package clientport

import (
	"context"
	"math"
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
// every write meanwhile. So etcd's watch starts now, and the history goes out in batches when etcd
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
	// replayedTo has the last revision of each watch's history. etcd's own events may begin a little before that.
	replayedTo map[int64]int64
}

// broken stands in replayedTo for a history that was not sent whole. Any later event would leave a gap.
const broken = math.MaxInt64

// replay is the history of one watch, from its request's start revision to the one at which etcd confirms it.
type replay struct {
	request *pb.WatchCreateRequest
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
	if from := create.GetStartRevision(); from > 0 && from <= s.service.cfg.Etcd.KV().Rev() {
		r = &replay{request: proto.CloneOf(create)}
		// Such a watch is in step with the store from its beginning, and so answers a request for progress at once.
		create.StartRevision = 0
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
	case !s.trim(reply):
		return nil
	case len(reply.Events) > 0 && s.service.cfg.Member.Revision()-reply.Events[0].Kv.ModRevision > farBehind:
		// This lets the client advance, however slow it is.
		defer s.end(errBehind)
	}
	return s.ServerStream.SendMsg(m)
}

// trim takes out of a message what a replay has already sent, and reports whether there is anything left to send.
func (s *replayStream) trim(reply *pb.WatchResponse) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	replayedTo := s.replayedTo[reply.WatchId]
	switch {
	case reply.WatchId == clientv3.InvalidWatchID:
		// It reports progress for all watches. etcd too leaves such a request unanswered while one of them is behind.
		if slices.ContainsFunc(s.asked, func(r *replay) bool { return r != nil }) {
			return false
		}
		for _, revision := range s.replayedTo {
			replayedTo = max(replayedTo, revision)
		}
	case reply.CompactRevision != 0:
		return replayedTo != broken
	case reply.Canceled:
		delete(s.replayedTo, reply.WatchId)
		return true
	case len(reply.Events) > 0:
		for len(reply.Events) > 0 && reply.Events[0].Kv.ModRevision <= replayedTo {
			reply.Events = reply.Events[1:]
		}
		return len(reply.Events) > 0
	}
	// A report of progress that has waited in etcd's queue must not take a watch back.
	return reply.Header.Revision >= replayedTo
}

// confirm sends etcd's answer to the oldest request for a watch, and then that watch's history.
func (s *replayStream) confirm(created *pb.WatchResponse) error {
	ctx, cancel := context.WithCancel(s.Context())
	defer cancel()
	s.mu.Lock()
	r := s.asked[0]
	if s.asked, s.current = s.asked[1:], r; r != nil {
		r.id, r.cancel = created.WatchId, cancel
	}
	s.mu.Unlock()
	if err := s.ServerStream.SendMsg(created); err != nil || r == nil || created.Canceled {
		return err
	}
	compacted, err := s.replay(ctx, r, created.Header)
	reached := created.Header.Revision
	if err != nil && ctx.Err() == nil {
		// The history is unreadable, or one revision is too large. Like a compaction, that makes the client list again.
		klog.ErrorS(err, "Cannot send a watch its history", "key", state.PrintableKey(string(r.request.Key)))
		compacted = reached
	}
	if err != nil || compacted != 0 {
		reached = broken
	}
	s.mu.Lock()
	s.replayedTo[r.id] = reached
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
	for from := r.request.StartRevision; from <= header.Revision; {
		batch, err := admission.Admit(ctx, service.admission, call, func(read *admission.Read) (ranges.Batch, error) {
			return service.ranges.History(ctx, read, r.request, from, header.Revision)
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
