package settle

import (
	"bytes"
	"context"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/pkg/v3/traceutil"
	"go.etcd.io/etcd/server/v3/storage/mvcc"

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/scan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// maxLookups bounds the search for a write's effect. A member that is further behind than that reports the outcome as unknown.
const maxLookups = 10_000

var fenceKey = []byte(state.FenceKey)

// position is the store's revision, and the one at which the fence key was last written. That is 0 if there is no such key.
type position struct{ revision, fence int64 }

func positionIn(ctx context.Context, view mvcc.ReadView) position {
	at := position{revision: view.Rev()}
	if found, err := view.Range(ctx, fenceKey, nil, mvcc.RangeOptions{}); err == nil && len(found.KVs) > 0 {
		at.fence = found.KVs[0].ModRevision
	}
	return at
}

func (s *Settler) position(ctx context.Context) position {
	// The other mode would copy the store's write buffer for each write.
	view := s.store.Read(mvcc.SharedBufReadTxMode, traceutil.TODO())
	defer view.End()
	return positionIn(ctx, view)
}

func fenceIs(revision int64) *pb.Compare {
	return &pb.Compare{Key: fenceKey, Target: pb.Compare_MOD, TargetUnion: &pb.Compare_ModRevision{ModRevision: revision}}
}

var readFence = &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: &pb.RangeRequest{Key: fenceKey}}}

// moveFence writes the key unless another member has just done so. So a late copy of this write does nothing either.
func (s *Settler) moveFence(ctx context.Context, from int64) error {
	put := &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: fenceKey}}}
	_, err := s.etcd.Txn(ctx, &pb.TxnRequest{Compare: []*pb.Compare{fenceIs(from)}, Success: []*pb.RequestOp{put}})
	return err
}

// guarded adds the condition, and a read that shows whether it was the one that failed.
func guarded(txn *pb.TxnRequest, fence int64) *pb.TxnRequest {
	return &pb.TxnRequest{Compare: append(slices.Clip(txn.Compare), fenceIs(fence)), Success: txn.Success, Failure: append(slices.Clip(txn.Failure), readFence)}
}

// unguard turns the reply to a guarded transaction into that of the original. It returns false if the fence had moved.
func unguard(reply *pb.TxnResponse, fence int64) bool {
	if reply.Succeeded {
		return true
	}
	last := len(reply.Responses) - 1
	found := reply.Responses[last].GetResponseRange().GetKvs()
	reply.Responses = reply.Responses[:last]
	return len(found) > 0 && found[0].ModRevision == fence
}

func onlyReads(ops []*pb.RequestOp) bool {
	return !slices.ContainsFunc(ops, func(op *pb.RequestOp) bool { return op.GetRequestRange() == nil })
}

// neverApplies proves that a transaction which was proposed at that position has had no effect, and can have none any more.
// It asks the store, because a result is also missing when the write came inside a snapshot, or just as its wait was ended.
func (s *Settler) neverApplies(ctx context.Context, txn *pb.TxnRequest, proposed position) bool {
	view := s.store.Read(mvcc.ConcurrentReadTxMode, traceutil.TODO())
	defer view.End()
	now, writes := positionIn(ctx, view), writesOf(txn)
	// A read that is cut short would look like a key that is absent.
	if ctx.Err() != nil || now.fence == proposed.fence || (now.revision-proposed.revision)*int64(len(writes)) > maxLookups {
		return false
	}
	for revision := proposed.revision + 1; revision <= now.revision; revision++ {
		if slices.ContainsFunc(writes, func(op *pb.RequestOp) bool { return mayHaveMade(ctx, view, op, revision) }) {
			return false
		}
	}
	return true
}

// writesOf lists the puts and deletions of every branch.
func writesOf(txn *pb.TxnRequest) (writes []*pb.RequestOp) {
	for _, op := range slices.Concat(txn.Success, txn.Failure) {
		if nested := op.GetRequestTxn(); nested != nil {
			writes = append(writes, writesOf(nested)...)
		} else if op.GetRequestRange() == nil {
			writes = append(writes, op)
		}
	}
	return writes
}

// mayHaveMade reports whether the revision has a change that this write would make, or has been compacted.
func mayHaveMade(ctx context.Context, view mvcc.ReadView, op *pb.RequestOp, revision int64) bool {
	if put := op.GetRequestPut(); put != nil {
		after, err := view.Range(ctx, put.Key, nil, mvcc.RangeOptions{Rev: revision})
		return err != nil || len(after.KVs) > 0 && after.KVs[0].ModRevision == revision && (put.IgnoreValue || bytes.Equal(after.KVs[0].Value, put.Value))
	}
	deletion := op.GetRequestDeleteRange()
	end := scan.StoreEnd(deletion.GetRangeEnd())
	// etcd refuses a transaction that also puts a key in the range, so a deletion that had an effect has left fewer keys.
	before, errBefore := view.Range(ctx, deletion.GetKey(), end, mvcc.RangeOptions{Rev: revision - 1, CountOnly: true})
	after, errAfter := view.Range(ctx, deletion.GetKey(), end, mvcc.RangeOptions{Rev: revision, CountOnly: true})
	return errBefore != nil || errAfter != nil || after.Count < before.Count
}
