package clientport

import (
	"context"
	"errors"
	"net/netip"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/limits"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/settle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state/timing"
)

// gate is the gRPC interceptor that handles each call as the calls table says. It runs before etcd's own interceptors,
// which refuse a call that requires a leader during the instant of a transfer in which there is none.
type gate struct {
	*Service
	draining context.Context
}

// errDraining must be Unavailable: on any other code, etcd's client closes its watch permanently.
var errDraining = status.Error(codes.Unavailable, "this member is being drained")

func (g gate) unary(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (_ any, err error) {
	caller := callerOf(ctx)
	if err := g.checkLimits(ctx, caller, info.FullMethod, req); err != nil {
		return nil, err
	}
	d := calls[info.FullMethod]
	if d.handling == refused && !g.leftToEtcd(req, d) && !harmless(req) && !fault.Allows(ctx) {
		caller.Caller().Refusal(info.FullMethod, errors.New(d.why))
		return nil, Refusal(d.why)
	}
	if isAdministrative(info.FullMethod, req) {
		defer func() { caller.Caller().Action(info.FullMethod, err) }()
	}
	call := callOf(ctx, keyOf(req))
	switch {
	case g.leftToEtcd(req, d):
		return handler(ctx, req)
	case d.handling == passed:
		return g.admit(ctx, call, req, info, handler)
	case d.handling == planned:
		g.relaying.Add(1)
		defer g.relaying.Add(-1)
		return g.cfg.Member.Relay(ctx, req, handler)
	}
	// A call that waits for admission is not in flight yet, and must not delay a transfer of leadership.
	done, err := g.admission.Write(ctx, call, proto.Size(req.(proto.Message)))
	if err != nil {
		return nil, status.FromContextError(err).Err()
	}
	defer done()
	return g.admit(ctx, call, req, info, func(ctx context.Context, req any) (any, error) {
		if err := g.Hold.Enter(ctx); err != nil {
			return nil, status.FromContextError(err).Err()
		}
		defer g.Hold.Leave()
		return handler(ctx, req)
	})
}

// settling runs after etcd's own interceptors, so that they count a write once however often it is proposed.
func (g gate) settling(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	reply, err := g.settle(ctx, req, info, handler)
	if g.regrantEventLeases(ctx, req, err) {
		return g.settle(ctx, req, info, handler)
	}
	return reply, err
}

func (g gate) settle(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	switch req := req.(type) {
	case *pb.TxnRequest:
		return g.cfg.Settler.Txn(ctx, req)
	case *pb.PutRequest:
		// As a transaction a put costs a quarter more. The leader forwards none, and its clients' connections die with it.
		if etcd := g.cfg.Etcd; etcd.Leader() != etcd.MemberID() {
			return g.cfg.Settler.Put(ctx, req)
		}
	case *pb.DeleteRangeRequest:
		return g.cfg.Settler.DeleteRange(ctx, req)
	case *pb.HashKVRequest:
		return g.cfg.Member.HashKV(ctx, req)
	}
	if calls[info.FullMethod].handling != held {
		return handler(ctx, req)
	}
	return settle.Once(ctx, g.cfg.Settler, func(ctx context.Context) (any, error) { return handler(ctx, req) })
}

func (g gate) stream(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	caller, conn := callerOf(stream.Context()), &connectionOf(stream.Context()).admitted
	stream = chargedStream{stream, g.admission, conn}
	if caller.Identity.Leaf.Limits.Any() {
		if !limits.AllowsStream(caller.Identity.Leaf.Limits, info.FullMethod) {
			return denied(caller, info.FullMethod, limits.ErrNoRule)
		}
		stream = &limitedStream{ServerStream: stream, service: g.Service, caller: caller, method: info.FullMethod}
	}
	if err := g.Hold.Enter(stream.Context()); err != nil {
		return status.FromContextError(err).Err()
	}
	g.Hold.Leave()
	switch d := calls[info.FullMethod]; d.handling {
	case passed:
		if kv, ok := srv.(pb.KVServer); ok {
			srv = rangeStreamer{kv, g.Service}
		}
		return handler(srv, stream)
	case snapshotting:
		// A snapshot holds all the data, so whoever asks for one is on record even if it breaks off.
		caller.Caller().Action(info.FullMethod, nil)
		if err := g.label(stream); err != nil {
			return err
		}
		return g.Snapshots.serve(stream, g.cfg.Member.Vouch, func(stream grpc.ServerStream) error {
			transfer := g.admission.Transfer(conn)
			defer transfer.End()
			return handler(srv, transferStream{stream, transfer})
		})
	case longLived:
		return g.serveLong(stream, caller.From, func(s grpc.ServerStream) error { return handler(srv, s) })
	default:
		caller.Caller().Refusal(info.FullMethod, errors.New(d.why))
		return Refusal(d.why)
	}
}

// serveLong serves a stream until it ends, the port is drained, or its client must forget what it has read.
func (g gate) serveLong(stream grpc.ServerStream, from netip.Addr, serve func(grpc.ServerStream) error) error {
	ctx, end := context.WithCancelCause(stream.Context())
	cancel := func() { end(nil) }
	defer cancel()
	defer context.AfterFunc(g.draining, cancel)()
	relist := make(chan bool, 1)
	go func() {
		relist <- g.awaitRelist(ctx, from)
		cancel()
	}()

	s := &longStream{ServerStream: stream, ctx: ctx}
	replaying := &replayStream{ServerStream: s, service: g.Service, end: end, replayedTo: map[int64]int64{}}
	hasLeader := func() bool { return g.cfg.Etcd.Lead() != 0 }
	err := s.outlastElection(timing.Of(g.cfg.Settings.Timing), hasLeader, func() error { return serve(replaying) })
	cancel()
	switch {
	case <-relist, g.cfg.Member.Disowned():
		s.watches.endAsCompacted(stream, g.cfg.Member.Revision())
	case errors.Is(context.Cause(ctx), errBehind):
		return errBehind
	case g.draining.Err() == nil:
		return err
	}
	return errDraining
}
