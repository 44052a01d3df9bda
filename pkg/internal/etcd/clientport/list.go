package clientport

import (
	"context"
	"errors"
	"math"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/admission"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/ranges"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/scan"
)

// This file serves the usual ranges through package ranges.

const (
	// streamedBytes is the size at which a message of a RangeStream ends.
	streamedBytes = 1 << 20
	// streamedField is the number of RangeStreamResponse.RangeResponse.
	streamedField = 1
)

// preludeOf returns the request that etcd gets in place of a range. It reads nothing, but etcd checks its revision, makes
// it linearizable, counts it in its metrics, and gives it a header, all as for the range itself.
func preludeOf(req *pb.RangeRequest) *pb.RangeRequest {
	return &pb.RangeRequest{Key: req.Key, Revision: req.Revision, Serializable: req.Serializable, CountOnly: true}
}

func (s *Service) list(ctx context.Context, call admission.Call, req *pb.RangeRequest, serve grpc.UnaryHandler) (any, error) {
	prelude, err := serve(ctx, preludeOf(req))
	if err != nil {
		return nil, err
	}
	s.metrics.ranges.Inc()
	return admission.Admit(ctx, s.admission, call, func(read *admission.Read) (*admission.Reply, error) {
		cursor, err := s.ranges.Open(req)
		if err != nil {
			return nil, err
		}
		body, err := encode(ctx, read, &cursor, prelude.(*pb.RangeResponse).Header, math.MaxInt64)
		if err != nil {
			return nil, err
		}
		return read.Reply(body), nil
	})
}

// encode returns a RangeResponse with the cursor's next keys. The last one of a range also has the header and the count.
func encode(ctx context.Context, read *admission.Read, cursor *ranges.Cursor, header *pb.ResponseHeader, bytes int64) (*admission.Body, error) {
	body := &admission.Body{}
	err := cursor.Read(ctx, read, body, bytes)
	if err == nil && cursor.Done() {
		var summary *pb.RangeResponse
		if summary, err = cursor.Summary(ctx, read); err == nil {
			header.Revision, summary.Header = summary.Header.Revision, header
			body.Head, err = proto.Marshal(summary)
		}
	}
	if err != nil {
		body.Discard()
	}
	return body, err
}

// rangeStreamer is etcd's KV service with another RangeStream. etcd's own sizes its messages by their number of keys.
type rangeStreamer struct {
	pb.KVServer
	service *Service
}

func (r rangeStreamer) RangeStream(req *pb.RangeRequest, stream pb.KV_RangeStreamServer) error {
	s, ctx, call := r.service, stream.Context(), callOf(stream.Context(), keyOf(req))
	if !ranges.Usual(req) {
		_, err := admission.Admit(ctx, s.admission, call, func(read *admission.Read) (struct{}, error) {
			if err := s.measure(ctx, read, readsOf(req), req); err != nil {
				return struct{}{}, err
			}
			return struct{}{}, r.KVServer.RangeStream(req, stream)
		})
		return statusOf(err)
	}
	prelude, err := r.Range(ctx, preludeOf(req))
	if err != nil {
		return err
	}
	s.metrics.ranges.Inc()
	cursor, err := s.ranges.Open(req)
	for done := false; err == nil && !done; done = cursor.Done() {
		var reply *admission.Reply
		reply, err = admission.Admit(ctx, s.admission, call, func(read *admission.Read) (*admission.Reply, error) {
			next := cursor
			body, err := encode(ctx, read, &next, prelude.Header, streamedBytes)
			if err != nil {
				return nil, err
			}
			cursor = next
			field := protowire.AppendTag(nil, streamedField, protowire.BytesType)
			body.Head = append(protowire.AppendVarint(field, uint64(len(body.Head)+body.Len())), body.Head...)
			return read.Reply(body), nil
		})
		if err == nil {
			err = stream.SendMsg(reply)
		}
	}
	return statusOf(err)
}

// statusOf gives the store's errors the form in which etcd sends them.
func statusOf(err error) error {
	switch {
	case errors.Is(err, mvcc.ErrCompacted):
		return rpctypes.ErrGRPCCompacted
	case errors.Is(err, mvcc.ErrFutureRev):
		return rpctypes.ErrGRPCFutureRev
	case errors.Is(err, scan.ErrUnreadable):
		return status.Error(codes.Unavailable, err.Error())
	}
	return err
}
