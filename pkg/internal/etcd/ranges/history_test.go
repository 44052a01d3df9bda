package ranges

import (
	"slices"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/pkg/v3/traceutil"
	"go.etcd.io/etcd/server/v3/lease"
	"google.golang.org/protobuf/proto"
)

// The comparison with etcd's own watches is in package member, because only etcd's gRPC service adds previous values.

func TestHistoryComesInBoundedBatchesOfWholeRevisions(t *testing.T) {
	s := newStore(t, 1, 1)
	// A batch reaches its size with the third value, in the middle of a revision.
	const pairs, size = 12, 400 << 10
	for _, value := range [][]byte{make([]byte, size), nil} {
		for i := range pairs {
			txn := s.kv.Write(traceutil.TODO())
			txn.Put(keyAt(2*i), value, lease.NoLease)
			txn.Put(keyAt(2*i+1), value, lease.NoLease)
			txn.End()
		}
	}
	watch := &pb.WatchCreateRequest{RangeEnd: []byte{0}, PrevKv: true}
	var events []*mvccpb.Event
	for from := int64(1); from <= s.kv.Rev(); {
		batch, err := New(s).History(t.Context(), &bill{}, watch, from, s.kv.Rev())
		check(t, err)
		if bytes := proto.Size(&pb.WatchResponse{Events: batch.Events}); bytes > 2*batchBytes || len(batch.Events)%2 != 0 {
			t.Errorf("a batch has %d events, and %d bytes", len(batch.Events), bytes)
		}
		events, from = append(events, batch.Events...), batch.Next
	}
	replaced := func(e *mvccpb.Event) bool { return len(e.PrevKv.GetValue()) == size }
	if len(events) != 4*pairs || slices.IndexFunc(events, replaced) != 2*pairs || !replaced(events[len(events)-1]) {
		t.Errorf("got %d events, of which number %d is the first with a previous value", len(events), slices.IndexFunc(events, replaced))
	}
}

func TestHistoryEndsAtACompaction(t *testing.T) {
	s := newStore(t, 1, 20)
	s.fill()
	_, err := s.kv.Compact(traceutil.TODO(), 10)
	check(t, err)
	for from, want := range map[int64]int64{9: 10, 10: 0} {
		batch, err := New(s).History(t.Context(), &bill{}, &pb.WatchCreateRequest{RangeEnd: []byte{0}}, from, 15)
		if err != nil || batch.Compacted != want || (len(batch.Events) == 6) != (want == 0) {
			t.Errorf("from %d there are %d events, compacted at %d: %v", from, len(batch.Events), batch.Compacted, err)
		}
	}
}
