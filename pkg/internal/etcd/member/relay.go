package member

import (
	"context"
	"errors"
	"fmt"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/types"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/clientport"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
)

const (
	// relayTimeout is how long a request waits for its next step, so that its refusal comes within etcdctl's default 5 s.
	relayTimeout = 3 * time.Second
	relayPause   = 50 * time.Millisecond
)

// Relay has the leader's agent do what a client asks of etcd. A request that etcd would refuse
// is left to etcd, whose errors clients recognise.
func (m *member) Relay(ctx context.Context, req any, toEtcd grpc.UnaryHandler) (reply any, err error) {
	cluster, self := m.etcd.Cluster(), api.ID(m.etcd.MemberID())
	header := &pb.ResponseHeader{ClusterId: uint64(cluster.ID()), MemberId: uint64(self), RaftTerm: m.etcd.Term()}
	switch req := req.(type) {
	case *pb.MoveLeaderRequest:
		if to := cluster.Member(types.ID(req.TargetID)); m.leads() && to != nil && !to.IsLearner {
			reply, err = &pb.MoveLeaderResponse{Header: header}, m.request(ctx, state.Request{Action: state.ActionLead, Member: api.ID(req.TargetID)})
		}
	case *pb.MemberRemoveRequest:
		if cluster.Member(types.ID(req.ID)) != nil {
			reply, err = &pb.MemberRemoveResponse{Header: header, Members: m.membersExcept(req.ID)}, m.request(ctx, state.Request{Action: state.ActionRemove, Member: api.ID(req.ID)})
		}
	case *pb.DefragmentRequest:
		if reply, err = (&pb.DefragmentResponse{Header: header}), m.request(ctx, state.Request{Action: state.ActionDefragment, Member: self}); err == nil {
			err = m.awaitDefragmented(ctx)
		}
	}
	switch {
	case reply == nil:
		return toEtcd(ctx, req)
	case ctx.Err() != nil:
		return nil, status.FromContextError(ctx.Err()).Err()
	case fail.NotYet.Is(err), fail.Unsafe.Is(err):
		return nil, clientport.Refusal(err.Error())
	case err != nil:
		return nil, fmt.Errorf("etcdpivot could not complete this call: %w", err)
	}
	return reply, nil
}

func (m *member) membersExcept(id uint64) (members []*pb.Member) {
	for _, entry := range m.etcd.Cluster().Members() {
		if uint64(entry.ID) != id {
			members = append(members, &pb.Member{ID: uint64(entry.ID), Name: entry.Name, PeerURLs: entry.PeerURLs, ClientURLs: entry.ClientURLs, IsLearner: entry.IsLearner})
		}
	}
	return members
}

// request asks the current leader for one step at a time, because leadership may move between steps.
func (m *member) request(ctx context.Context, r state.Request) error {
	client := agentapi.NewClient(m.host.Credentials, m.host.Ports.Agent, m.Check)
	defer client.Close()
	for progressAt := time.Now(); ; {
		// The leader is read once: the call may move leadership to a member that comes later in the list.
		lead, last, err := api.ID(m.etcd.Lead()), false, fail.NotYet.Errorf("there is no leader")
		for _, leader := range m.members() {
			if leader.ID == lead {
				last, err = agentapi.Request.Call(ctx, client.ToAny(leader.Address.String()), r)
			}
		}
		switch {
		case err == nil && last:
			return nil
		case err == nil:
			progressAt = time.Now()
		case !fail.NotYet.Is(err) && !fail.Stale.Is(err), time.Since(progressAt) > relayTimeout, !wake.Sleep(ctx, relayPause):
			return err
		}
	}
}

func (m *member) awaitDefragmented(ctx context.Context) error {
	for {
		epoch := m.changed.Epoch()
		if state := m.defragState(); state.Failure != "" {
			return errors.New(state.Failure)
		} else if !state.Running || !m.changed.Wait(ctx, epoch, time.Second) {
			return nil
		}
	}
}
