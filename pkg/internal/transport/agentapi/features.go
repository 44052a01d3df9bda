package agentapi

import (
	"context"
	"errors"

	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

// These calls carry what uses a feature. The first release does not have their paths, so it refuses them
// even on a host that was rolled back after its last report. Later releases check the features by name.
const (
	ChangeV2       rpc.Once[state.Change, state.ChangeReply]                      = "/v2/amend"
	ShareStateV2   rpc.Method[state.Fenced[state.ClusterState], state.ShareReply] = "/v2/share"
	BeginRestoreV2 rpc.Method[state.RestoreRequest, rpc.None]                     = "/v2/refound"
)

// CallChange asks the leader for a change, with the features that this release understands and that the change needs.
func CallChange(ctx context.Context, leader rpc.Conn, change state.Change) (state.ChangeReply, error) {
	change.Understands, change.Needs = state.Understood(), append(change.Uses(), change.Needs...)
	if len(change.Needs) == 0 {
		return Change.Call(ctx, leader, change)
	}
	reply, err := ChangeV2.Call(ctx, leader, change)
	if errors.Is(err, rpc.ErrUnknownCall) {
		err = state.LeaderTooOld(change.Needs)
	}
	return reply, err
}

// ShareStateFor returns the call that shares d.
func ShareStateFor(d state.ClusterState) rpc.Method[state.Fenced[state.ClusterState], state.ShareReply] {
	if len(d.Features) > 0 {
		return ShareStateV2
	}
	return ShareState
}

// BeginRestoreFor returns the call that begins the restore of d.
func BeginRestoreFor(d state.ClusterState) rpc.Method[state.RestoreRequest, rpc.None] {
	if len(d.Features) > 0 {
		return BeginRestoreV2
	}
	return BeginRestore
}
