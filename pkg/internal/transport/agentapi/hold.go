package agentapi

import (
	"context"
	"errors"
	"sync"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

// WriteHold keeps writes back while leadership moves, because raft drops those that arrive during a transfer.
type WriteHold struct {
	// Hosts are the agents whose members may have clients.
	Hosts []rpc.Conn
	Fence state.Fence
	// Timing is the leader's, if it is known.
	Timing api.Timing
	// SlowLeader lets the transfer go ahead even if a hold fails. Under a slow leader the writes in flight may never
	// finish in time, and the members settle them afterwards.
	SlowLeader bool
}

// During holds writes on every host, and then calls transfer. It releases the holds only if that fails. After a
// transfer each member releases its own when it learns of the new leader, and releasing sooner would drop writes.
func (h WriteHold) During(ctx context.Context, transfer func() error) error {
	err := h.set(ctx, true)
	if err == nil || h.SlowLeader {
		err = transfer()
	}
	if err != nil {
		_ = h.set(ctx, false)
	}
	return err
}

func (h WriteHold) set(ctx context.Context, on bool) error {
	request := state.HoldRequest{Fenced: state.Fenced[bool]{Fence: h.Fence, Value: on}, Timing: h.Timing}
	errs := make([]error, len(h.Hosts))
	var calls sync.WaitGroup
	for i, host := range h.Hosts {
		calls.Go(func() { errs[i] = Hold.Send(ctx, host, request) })
	}
	calls.Wait()
	return errors.Join(errs...)
}
