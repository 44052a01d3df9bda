package outside

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/anishathalye/porcupine"
	"go.etcd.io/etcd/tests/v3/robustness/model"
	"go.etcd.io/etcd/tests/v3/robustness/validate"
	"go.uber.org/zap"
)

// failsWhenDoctored shows on a history that has passed that each check can fail.
func (h history) failsWhenDoctored(t *testing.T) {
	fails := func(t *testing.T, result validate.Result, words string) {
		if result.Status != validate.Failure || !strings.Contains(result.Message, words) {
			t.Errorf("the check should have failed with %q, but its result is %q", words, result)
		}
	}
	t.Run("a watch misses an event", func(t *testing.T) {
		h.dropEvent(t)
		fails(t, h.validate(zap.NewNop()).Watch, "broke Reliable")
	})
	t.Run("a read of the past miscounts", func(t *testing.T) {
		h.alterResponse(t, func(request model.EtcdRequest, response *model.MaybeEtcdResponse) bool {
			// A read at the current revision would already fail the linearization.
			if request.Type != model.Range || response.Range == nil || request.Range.Revision == 0 || request.Range.Revision == response.Revision {
				return false
			}
			response.Range = &model.RangeResponse{KVs: response.Range.KVs, Count: response.Range.Count + 1}
			return true
		})
		fails(t, h.validate(zap.NewNop()).Serializable, "didn't match")
	})
	t.Run("a write returns an old revision", func(t *testing.T) {
		h.alterResponse(t, func(_ model.EtcdRequest, response *model.MaybeEtcdResponse) bool {
			response.Revision = 1
			return response.Txn != nil && !response.Txn.Failure
		})
		fails(t, h.validate(zap.NewNop()).Linearization.Result, "illegal")
	})
	t.Run("the log is missing", func(t *testing.T) {
		// Only the watches stay, because without the log no linearization could account for etcdpivot's own writes.
		var empty history
		empty.clients = slices.Clone(h.clients)
		for i := range empty.clients {
			empty.clients[i].KeyValue = nil
		}
		result := empty.validate(zap.NewNop())
		if err := passedEveryCheck(result); result.Error() != nil || !errors.Is(err, errSkipped) {
			t.Errorf("etcd's verdict should be a pass and ours a skipped check, but they are %v and %v", result.Error(), err)
		}
	})
}

// dropEvent removes a response from between two others, until the test ends.
func (h history) dropEvent(t *testing.T) {
	for _, client := range h.clients {
		for i, watch := range client.Watch {
			if r := watch.Responses; len(r) >= 3 && len(r[0].Events) > 0 && len(r[1].Events) > 0 && len(r[2].Events) > 0 {
				client.Watch[i].Responses = slices.Delete(slices.Clone(r), 1, 2)
				t.Cleanup(func() { client.Watch[i] = watch })
				return
			}
		}
	}
	t.Fatal("no watch begins with three responses that have events")
}

// alterResponse changes the earliest response that alter accepts, until the test ends.
// To refute a linearization takes a search of everything before the fault, so an early one is cheap.
func (h history) alterResponse(t *testing.T, alter func(model.EtcdRequest, *model.MaybeEtcdResponse) bool) {
	var earliest *porcupine.Operation
	var altered model.MaybeEtcdResponse
	for _, client := range h.clients {
		for i, op := range client.KeyValue {
			response := op.Output.(model.MaybeEtcdResponse)
			if (earliest == nil || op.Return < earliest.Return) && alter(op.Input.(model.EtcdRequest), &response) {
				earliest, altered = &client.KeyValue[i], response
			}
		}
	}
	if earliest == nil {
		t.Fatal("the history has no such response")
	}
	original := earliest.Output
	t.Cleanup(func() { earliest.Output = original })
	earliest.Output = altered
}
