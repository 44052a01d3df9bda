package member

import (
	"context"
	"sync/atomic"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// gate applies the hold and the drain to calls. It runs before etcd's own interceptors,
// which refuse a call that requires a leader in the instant that a transfer leaves none.
type gate struct {
	hold     *hold
	draining context.Context
	streams  *atomic.Int32
}

// errDraining must be Unavailable: on any other code, etcd's client closes its watch for good.
var errDraining = status.Error(codes.Unavailable, "this member is being drained")

func (g gate) unary(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	switch info.FullMethod {
	case pb.KV_Put_FullMethodName, pb.KV_Txn_FullMethodName, pb.KV_DeleteRange_FullMethodName, pb.KV_Compact_FullMethodName,
		pb.Lease_LeaseGrant_FullMethodName, pb.Lease_LeaseRevoke_FullMethodName:
		if err := g.hold.enter(ctx); err != nil {
			return nil, status.FromContextError(err).Err()
		}
		defer g.hold.leave()
	}
	return handler(ctx, req)
}

func (g gate) stream(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	if err := g.hold.enter(stream.Context()); err != nil {
		return status.FromContextError(err).Err()
	}
	g.hold.leave()
	if info.FullMethod == pb.Maintenance_Snapshot_FullMethodName {
		g.streams.Add(1)
		defer g.streams.Add(-1)
	}
	// A snapshot or a streamed range ends by itself. Watches and keep-alives never do.
	if info.FullMethod == pb.Maintenance_Snapshot_FullMethodName || info.FullMethod == pb.KV_RangeStream_FullMethodName {
		return handler(srv, stream)
	}
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	defer context.AfterFunc(g.draining, cancel)()
	err := handler(srv, endableStream{stream, ctx})
	if g.draining.Err() != nil {
		return errDraining
	}
	return err
}

type endableStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s endableStream) Context() context.Context { return s.ctx }
