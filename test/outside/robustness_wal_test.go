package outside

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/anishathalye/porcupine"
	"go.etcd.io/etcd/tests/v3/robustness/model"
)

const (
	ownPrefix = "/etcdpivot/"
	fenceKey  = ownPrefix + "fence/v1"
)

// persisted is the raft log in the terms of etcd's model.
type persisted struct {
	// requests are as the clients sent them, with etcdpivot's own among them.
	requests []model.EtcdRequest
	// own are the writes of etcdpivot that made a revision.
	own []ownWrite
	// final is the store after the last request.
	final model.EtcdState
	// guarded counts the client writes that carried the fence's guard, and fencedOut those of them that it stopped.
	guarded, fencedOut int
}

type ownWrite struct {
	request  model.EtcdRequest
	revision int64
}

// interpret replays the log on etcd's model, which is the only way to know whether a guard held.
func interpret(log []model.EtcdRequest) (p persisted) {
	operations := make([]porcupine.Operation, len(log))
	for i, request := range log {
		operations[i].Input = request
	}
	state := model.DeterministicModel(model.ModelKeys(operations)).Init().(model.EtcdState)
	for _, request := range log {
		if plain, expected, isGuarded := withoutGuard(request); isGuarded {
			p.guarded++
			if modRevision(state, fenceKey) != expected {
				p.fencedOut++
				continue
			}
			request = plain
		}
		next, _ := state.Step(request)
		if next.Revision != state.Revision && isOwn(request) {
			// Its conditions held. Without them it cannot be placed where it would do nothing.
			unconditional := model.EtcdRequest{Type: model.Txn, Txn: &model.TxnRequest{OperationsOnSuccess: request.Txn.OperationsOnSuccess}}
			p.own = append(p.own, ownWrite{unconditional, next.Revision})
		}
		state, p.requests = next, append(p.requests, request)
	}
	p.final = state
	return p
}

func modRevision(state model.EtcdState, key string) int64 {
	if stored, found := state.GetValue(key); found {
		return stored.ModRevision
	}
	return 0
}

// withoutGuard undoes what a member adds to a write: a last condition on the fence, and a last read of it on failure.
func withoutGuard(request model.EtcdRequest) (plain model.EtcdRequest, fenceRevision int64, isGuarded bool) {
	txn := request.Txn
	if txn == nil || len(txn.Conditions) == 0 || len(txn.OperationsOnFailure) == 0 {
		return request, 0, false
	}
	lastCondition, lastOnFailure := len(txn.Conditions)-1, len(txn.OperationsOnFailure)-1
	if txn.Conditions[lastCondition].Key != fenceKey || txn.OperationsOnFailure[lastOnFailure].Range.Start != fenceKey {
		return request, 0, false
	}
	request.Txn = &model.TxnRequest{
		Conditions: txn.Conditions[:lastCondition], OperationsOnSuccess: txn.OperationsOnSuccess, OperationsOnFailure: txn.OperationsOnFailure[:lastOnFailure],
	}
	return request, txn.Conditions[lastCondition].ExpectedRevision, true
}

func isOwn(request model.EtcdRequest) bool {
	return request.Txn != nil && slices.ContainsFunc(request.Txn.OperationsOnSuccess, func(op model.EtcdOperation) bool {
		return strings.HasPrefix(op.Put.Key, ownPrefix) || strings.HasPrefix(op.Delete.Key, ownPrefix)
	})
}

func TestLogIsReadWithAndWithoutGuards(t *testing.T) {
	put := func(key string) model.EtcdRequest {
		return model.EtcdRequest{Type: model.Txn, Txn: &model.TxnRequest{
			Conditions:          []model.EtcdCondition{{Key: key + "/absent"}},
			OperationsOnSuccess: []model.EtcdOperation{{Type: model.PutOperation, Put: model.PutOptions{Key: key}}},
			OperationsOnFailure: []model.EtcdOperation{{Type: model.RangeOperation, Range: model.RangeOptions{Start: key}}},
		}}
	}
	guard := func(fence int64, r model.EtcdRequest) model.EtcdRequest {
		r.Txn.Conditions = append(r.Txn.Conditions, model.EtcdCondition{Key: fenceKey, ExpectedRevision: fence})
		r.Txn.OperationsOnFailure = append(r.Txn.OperationsOnFailure, model.EtcdOperation{Type: model.RangeOperation, Range: model.RangeOptions{Start: fenceKey}})
		return r
	}
	moveFence := put(fenceKey)
	moveFence.Txn.Conditions, moveFence.Txn.OperationsOnFailure = []model.EtcdCondition{{Key: fenceKey}}, nil
	lateMove := moveFence

	got := interpret([]model.EtcdRequest{put("/plain"), guard(0, put("/early")), moveFence, lateMove, guard(0, put("/again")), guard(4, put("/again"))})

	if want := []model.EtcdRequest{put("/plain"), put("/early"), moveFence, lateMove, put("/again")}; !reflect.DeepEqual(got.requests, want) {
		t.Errorf("the requests are %+v, not %+v", got.requests, want)
	}
	if got.final.Revision != 5 || got.guarded != 3 || got.fencedOut != 1 || len(got.own) != 1 || got.own[0].revision != 4 {
		t.Errorf("want revision 5, 3 guarded writes, 1 fenced out, and the fence moved at revision 4; got %+v", got)
	}
}
