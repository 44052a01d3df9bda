package clientport

import (
	"context"
	"errors"
	"sync"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	etcdlease "go.etcd.io/etcd/server/v3/lease"
	"google.golang.org/grpc"

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/limits"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
)

// denied returns etcd's own error for this, which clients recognise by its text. The reason goes to the audit trail.
func denied(caller *pki.Peer, method string, why error) error {
	caller.Caller().Refusal(method, why)
	return rpctypes.ErrGRPCPermissionDenied
}

func (s *Service) checkLimits(ctx context.Context, caller *pki.Peer, method string, req any) error {
	if !caller.Identity.Leaf.Limits.Any() {
		return nil
	}
	keysOf := func(lease int64) ([][]byte, error) {
		held, err := s.cfg.Etcd.LeaseTimeToLive(ctx, &pb.LeaseTimeToLiveRequest{ID: lease, Keys: true})
		if errors.Is(err, etcdlease.ErrLeaseNotFound) {
			return nil, nil
		}
		return held.GetKeys(), err
	}
	if why := limits.Admit(caller.Identity.Leaf.Limits, req, keysOf); why != nil {
		return denied(caller, method, why)
	}
	return nil
}

// limitedStream checks each request of a stream.
type limitedStream struct {
	grpc.ServerStream
	service *Service
	caller  *pki.Peer
	method  string
	// sending is needed because etcd sends from another goroutine than the one that receives.
	sending sync.Mutex
}

func (s *limitedStream) SendMsg(m any) error {
	s.sending.Lock()
	defer s.sending.Unlock()
	return s.ServerStream.SendMsg(m)
}

// RecvMsg cancels a watch that is refused as etcd does, so that the other watches on the stream go on.
func (s *limitedStream) RecvMsg(m any) error {
	for {
		if err := s.ServerStream.RecvMsg(m); err != nil {
			return err
		}
		err := s.service.checkLimits(s.Context(), s.caller, s.method, m)
		watch, _ := m.(*pb.WatchRequest)
		if err == nil || watch == nil {
			return err
		}
		watch.Reset()
		header := &pb.ResponseHeader{ClusterId: uint64(s.service.cfg.Etcd.Cluster().ID()), MemberId: uint64(s.service.cfg.Etcd.MemberID())}
		if err := s.SendMsg(&pb.WatchResponse{Header: header, WatchId: clientv3.InvalidWatchID, Created: true, Canceled: true, CancelReason: err.Error()}); err != nil {
			return err
		}
	}
}
