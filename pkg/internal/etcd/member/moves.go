package member

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// moveCounter registers on first use, which keeps it out of the agent's registry.
var moveCounter = sync.OnceValue(func() *prometheus.CounterVec {
	moves := promauto.NewCounterVec(prometheus.CounterOpts{
		Name: "etcdpivot_client_moves_total", Help: "Times that clients were cut off or sent away from any member, as told to this one.",
	}, []string{"how", "reason"})
	// Each series starts at 0, or Prometheus would miss its first move.
	for reason := range state.MoveReasons {
		moves.WithLabelValues(howMoved(reason), string(reason))
	}
	return moves
})

func howMoved(reason state.MoveReason) string {
	if reason.Cuts() {
		return "Cut"
	}
	return "Move"
}

// NoteMove counts what a gateway or a stalled member has done to its clients, and writes it to the history.
func (m *member) NoteMove(ctx context.Context, move state.Move) error {
	clause, known := state.MoveReasons[move.Reason]
	if !known {
		return fail.Invalid.Errorf("%q is no reason for a move", move.Reason)
	}
	caller, from, how := pki.PeerOf(ctx), move.From.String(), howMoved(move.Reason)
	for _, member := range m.members() {
		if member.Address == move.From {
			from = cmp.Or(member.Name, from)
		}
	}
	verb, noun := "move", "connections"
	if move.Reason.Cuts() {
		verb = "cut"
	}
	if move.Connections == 1 {
		noun = "connection"
	}
	_, term := lastApplied(m.etcd)
	err := m.record(ctx, state.Fenced[api.Event]{
		Fence: state.Fence{Cluster: m.policy.Load().Cluster, Term: term},
		Value: api.Event{
			Time: move.Time, Host: cmp.Or(caller.Identity.Host, caller.From.String()), Reason: how + "Clients",
			Message: fmt.Sprintf("%s %d client %s off %s, %s", verb, move.Connections, noun, from, clause),
		},
	})
	// During an alarm the history cannot be written, and the move is only counted.
	if err != nil && !fail.NotYet.Is(err) {
		return err
	}
	moveCounter().WithLabelValues(how, string(move.Reason)).Inc()
	return nil
}
