package member

import (
	"context"
	"encoding/json"
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

const historyLength = 100

func (m *member) readHistory(ctx context.Context) (*pb.RangeResponse, error) {
	return m.etcd.Range(ctx, &pb.RangeRequest{
		Key: []byte(state.HistoryPrefix), RangeEnd: []byte(state.HistoryEnd), Serializable: true,
	})
}

// record appends to the history and trims it. Recording an event twice leaves one entry.
func (m *member) record(ctx context.Context, event state.Fenced[api.Event]) error {
	value, err := json.Marshal(event.Value)
	if err != nil {
		return err
	}
	if len(m.alarms()) > 0 {
		return fail.NotYet.Errorf("an alarm is active")
	}
	old, err := m.readHistory(ctx)
	if err != nil {
		return err
	}
	// Order by term first: clocks differ and a step may be written late, but a term has one leader and so one clock.
	key := fmt.Sprintf("%s%012d-%012d-%d", state.HistoryPrefix, event.Fence.Cluster.Generation, event.Fence.Term, event.Value.Time.UnixNano())
	ops := []*pb.RequestOp{put(key, value)}
	for _, kv := range old.Kvs[:min(max(len(old.Kvs)+1-historyLength, 0), historyLength)] {
		ops = append(ops, &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: kv.Key}}})
	}
	if err := m.clients.Hold.Enter(ctx); err != nil {
		return err
	}
	defer m.clients.Hold.Leave()
	_, err = m.etcd.Txn(ctx, &pb.TxnRequest{Success: ops})
	return err
}

// history reads this member's copy, so it needs no quorum.
func (m *member) history(ctx context.Context, _ rpc.None) ([]api.Event, error) {
	resp, err := m.readHistory(ctx)
	if err != nil {
		return nil, err
	}
	events := []api.Event{}
	for _, kv := range resp.Kvs {
		var event api.Event
		if json.Unmarshal(kv.Value, &event) == nil {
			events = append(events, event)
		}
	}
	return events, nil
}
