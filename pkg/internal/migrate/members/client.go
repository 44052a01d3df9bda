package members

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// callTimeout outlasts an election under the slowest timing.
const callTimeout = 6 * time.Second

// ErrAuth is the error of a cluster that has etcd's own authentication on.
var ErrAuth = errors.New(`etcd's own authentication is on, and etcdpivot admits clients by their certificates alone; if that will do, run "etcdctl auth disable"`)

// Client makes each call on a new connection, because a member comes back as another program.
type Client struct {
	Credentials pki.Credentials
	// Cluster, unless it is 0, is the only one whose membership is believed.
	Cluster api.ID
}

func (c Client) call(ctx context.Context, endpoint string, do func(context.Context, *grpc.ClientConn) error) error {
	u, err := url.Parse(endpoint)
	if err != nil {
		return err
	}
	config, err := c.Credentials.EndpointTLS(u.Hostname())
	if err != nil {
		return err
	}
	conn, err := grpc.NewClient("passthrough:///"+u.Host, grpc.WithTransportCredentials(credentials.NewTLS(config)), grpc.WithNoProxy())
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	switch err := do(ctx, conn); {
	case err == nil:
		return nil
	case slices.Contains([]error{rpctypes.ErrUserEmpty, rpctypes.ErrUserNotFound, rpctypes.ErrPermissionDenied}, rpctypes.Error(err)):
		return ErrAuth
	default:
		return fmt.Errorf("%s: %s", u.Host, status.Convert(err).Message())
	}
}

// callAny makes a call that is safe to repeat at one healthy member after another, until it succeeds.
func (c Client) callAny(ctx context.Context, cluster Cluster, do func(context.Context, *grpc.ClientConn) error) error {
	err := errors.New("no member is healthy")
	for _, m := range cluster.Members {
		if m.Problem == "" {
			if err = c.call(ctx, m.Endpoint, do); err == nil {
				break
			}
		}
	}
	return err
}

// TakeTurn gives the turn to host, unless it has changed hands since the cluster was read.
func (c Client) TakeTurn(ctx context.Context, cluster Cluster, host string) error {
	if cluster.Turn == host {
		return nil
	}
	unchanged := &pb.Compare{Key: []byte(state.TurnKey), Target: pb.Compare_MOD, TargetUnion: &pb.Compare_ModRevision{ModRevision: cluster.turnRevision}}
	put := &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(state.TurnKey), Value: []byte(host)}}}
	taken, err := c.txn(ctx, cluster, unchanged, put)
	if err == nil && !taken {
		return fail.NotYet.Errorf("another node has just taken the turn")
	}
	return err
}

// ReleaseTurn does nothing unless host has the turn.
func (c Client) ReleaseTurn(ctx context.Context, cluster Cluster, host string) error {
	held := &pb.Compare{Key: []byte(state.TurnKey), Target: pb.Compare_VALUE, TargetUnion: &pb.Compare_Value{Value: []byte(host)}}
	_, err := c.txn(ctx, cluster, held, &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: []byte(state.TurnKey)}}})
	return err
}

// DeleteOwnKeys deletes the keys that only a running etcdpivot needs.
func (c Client) DeleteOwnKeys(ctx context.Context, cluster Cluster) error {
	return c.callAny(ctx, cluster, func(ctx context.Context, conn *grpc.ClientConn) error {
		_, err := pb.NewKVClient(conn).DeleteRange(ctx, &pb.DeleteRangeRequest{Key: []byte(state.HistoryPrefix), RangeEnd: []byte(state.HistoryEnd)})
		if err == nil {
			_, err = pb.NewKVClient(conn).DeleteRange(ctx, &pb.DeleteRangeRequest{Key: []byte(state.FenceKey)})
		}
		return err
	})
}

func (c Client) txn(ctx context.Context, cluster Cluster, condition *pb.Compare, then *pb.RequestOp) (succeeded bool, err error) {
	err = c.callAny(ctx, cluster, func(ctx context.Context, conn *grpc.ClientConn) error {
		reply, err := pb.NewKVClient(conn).Txn(ctx, &pb.TxnRequest{Compare: []*pb.Compare{condition}, Success: []*pb.RequestOp{then}})
		succeeded = reply.GetSucceeded()
		return err
	})
	return succeeded, err
}

// MoveLeader has the leader hand over to that member.
func (c Client) MoveLeader(ctx context.Context, leader, to Member) error {
	return c.call(ctx, leader.Endpoint, func(ctx context.Context, conn *grpc.ClientConn) error {
		_, err := pb.NewMaintenanceClient(conn).MoveLeader(ctx, &pb.MoveLeaderRequest{TargetID: uint64(to.ID)})
		return err
	})
}

// Downgrade has the members rewrite their data for that minor version. An empty one cancels a downgrade.
func (c Client) Downgrade(ctx context.Context, cluster Cluster, minor string) error {
	request := &pb.DowngradeRequest{Action: pb.DowngradeRequest_ENABLE, Version: minor}
	if minor == "" {
		request.Action = pb.DowngradeRequest_CANCEL
	}
	return c.callAny(ctx, cluster, func(ctx context.Context, conn *grpc.ClientConn) error {
		_, err := pb.NewMaintenanceClient(conn).Downgrade(ctx, request)
		return err
	})
}

// CheckAuthOff returns ErrAuth even for a certificate that names etcd's root user, which every other call would let through.
func (c Client) CheckAuthOff(ctx context.Context, cluster Cluster) error {
	var enabled bool
	err := c.callAny(ctx, cluster, func(ctx context.Context, conn *grpc.ClientConn) error {
		reply, err := pb.NewAuthClient(conn).AuthStatus(ctx, &pb.AuthStatusRequest{})
		enabled = reply.GetEnabled()
		return err
	})
	if enabled {
		return ErrAuth
	}
	return err
}
