package member

import (
	"strconv"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

func TestTheHistoryKeepsItsNewestLines(t *testing.T) {
	t.Parallel()
	m, began := startMember(t), time.Now()
	for n := range historyLength + 5 {
		event := api.Event{Time: began.Add(time.Duration(n)), Message: strconv.Itoa(n)}
		check(t, m.record(t.Context(), state.Fenced[api.Event]{Value: event}))
	}
	events, err := m.history(t.Context(), rpc.None{})
	if check(t, err); len(events) != historyLength || events[0].Message != "5" || events[historyLength-1].Message != "104" {
		t.Errorf("it holds %v", events)
	}
}
