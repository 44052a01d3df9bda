package settle

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3rpc"
	"go.uber.org/zap"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/etcdconfig"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// rig is a real etcd behind a leader that can lose one proposal.
type rig struct {
	pb.KVServer
	*testing.T
	settler *Settler
	// meanwhile, if set, runs in place of the next proposal, whose result then never comes.
	meanwhile func(first *pb.TxnRequest)
	lost      *pb.TxnRequest
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	cfg := etcdconfig.New(datadir.Dir{Data: t.TempDir()}, state.Settings{Quota: api.GiB}, zap.NewNop())
	cfg.ClusterState, cfg.UnsafeNoFsync = embed.ClusterStateFlagNew, true
	etcd, err := embed.StartEtcd(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(etcd.Close)
	<-etcd.Server.ReadyNotify()
	r := &rig{KVServer: v3rpc.NewQuotaKVServer(etcd.Server), T: t}
	r.settler = New(r, etcd.Server.KV(), time.Minute)
	if _, err := r.settler.Put(t.Context(), put("old").GetRequestPut()); err != nil {
		t.Fatal(err)
	}
	return r
}

func (r *rig) Txn(ctx context.Context, txn *pb.TxnRequest) (*pb.TxnResponse, error) {
	meanwhile := r.meanwhile
	if meanwhile == nil {
		return r.KVServer.Txn(ctx, txn)
	}
	r.meanwhile, r.lost = nil, txn
	meanwhile(txn)
	r.settler.LeaderChanged(r.Context())
	<-ctx.Done()
	return nil, ctx.Err()
}

// apply goes past the Settler, as a late copy or another member's write does.
func (r *rig) apply(txn *pb.TxnRequest) *pb.TxnResponse {
	reply, err := r.KVServer.Txn(r.Context(), txn)
	if err != nil {
		r.Fatal(err)
	}
	return reply
}

func then(ops ...*pb.RequestOp) *pb.TxnRequest { return &pb.TxnRequest{Success: ops} }

func put(key string) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(key), Value: []byte(key)}}}
}

func remove(key, end string) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: []byte(key), RangeEnd: []byte(end)}}}
}

func get(key string) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: &pb.RangeRequest{Key: []byte(key)}}}
}

func (r *rig) count(key string) int64 {
	return r.apply(then(get(key))).Responses[0].GetResponseRange().Count
}

func TestALostWriteIsRepeatedAndItsLateCopyDoesNothing(t *testing.T) {
	r := newRig(t)
	r.meanwhile = func(*pb.TxnRequest) {
		rival := put("new")
		rival.GetRequestPut().Value = []byte("another client's")
		r.apply(then(rival))
	}
	if reply, err := r.settler.Txn(t.Context(), then(put("new"))); err != nil || !reply.Succeeded || r.count("new") != 1 {
		t.Fatalf("%v, %v", reply, err)
	}
	for _, removed := range []string{"new", state.FenceKey} {
		r.apply(then(remove(removed, "")))
		if r.apply(r.lost); r.count("new") != 0 {
			t.Fatalf("the late copy has brought the key back once %s was deleted", removed)
		}
	}
	if _, err := r.settler.Put(t.Context(), put("next").GetRequestPut()); err != nil || r.apply(r.lost).Succeeded {
		t.Errorf("the late copy passes a new fence (%v)", err)
	}
}

func TestAWriteThatMayHaveBeenAppliedIsNotRepeated(t *testing.T) {
	applied := func(r *rig, first *pb.TxnRequest) { r.apply(first) }
	nested := &pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: then(put("new"))}}
	for name, tc := range map[string]struct {
		txn       *pb.TxnRequest
		meanwhile func(*rig, *pb.TxnRequest)
	}{
		"a put":                 {then(put("new")), applied},
		"a nested put":          {then(nested), applied},
		"a deletion":            {then(remove("old", "")), applied},
		"a deletion to the end": {then(remove("a", "\x00")), applied},
		"a put that has been deleted since": {then(put("new")), func(r *rig, first *pb.TxnRequest) {
			r.apply(first)
			r.apply(then(remove("new", "")))
		}},
		"a put that has been compacted away": {then(put("new")), func(r *rig, first *pb.TxnRequest) {
			r.apply(first)
			r.apply(then(remove("new", "")))
			if _, err := r.Compact(r.Context(), &pb.CompactionRequest{Revision: r.apply(then(put("other"))).Header.Revision}); err != nil {
				r.Fatal(err)
			}
		}},
		"a lost one that writes in both branches": {&pb.TxnRequest{Success: then(put("a")).Success, Failure: then(put("b")).Success}, func(*rig, *pb.TxnRequest) {}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.meanwhile = func(first *pb.TxnRequest) { tc.meanwhile(r, first) }
			if _, err := r.settler.Txn(t.Context(), tc.txn); !errors.Is(err, ErrUnknown) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestClientsSeeNothingOfTheCondition(t *testing.T) {
	r := newRig(t)
	absent := []*pb.Compare{{Key: []byte("old"), Target: pb.Compare_MOD, TargetUnion: &pb.Compare_ModRevision{}}}
	reply, err := r.settler.Txn(t.Context(), &pb.TxnRequest{Compare: absent, Success: then(put("old")).Success, Failure: then(get("old")).Success})
	if err != nil || reply.Succeeded || len(reply.Responses) != 1 || string(reply.Responses[0].GetResponseRange().Kvs[0].Key) != "old" {
		t.Errorf("a comparison that fails gives %v, %v", reply, err)
	}
	deleted, err := r.settler.DeleteRange(t.Context(), &pb.DeleteRangeRequest{Key: []byte("old"), PrevKv: true})
	if err != nil || len(deleted.PrevKvs) != 1 || deleted.Header.Revision != reply.Header.Revision+1 || deleted.Header.MemberId == 0 {
		t.Errorf("a deletion gives %v, %v", deleted, err)
	}

	most := then(put("most"))
	for range embed.DefaultMaxTxnOps {
		most.Compare = append(most.Compare, absent...)
	}
	largest := put("largest")
	largest.GetRequestPut().Value = []byte(strings.Repeat("v", embed.DefaultMaxRequestBytes-60))
	if reply, err := r.settler.Txn(t.Context(), most); err != nil || !reply.Succeeded {
		t.Errorf("a transaction at etcd's limit gives %v", err)
	}
	if _, err := r.settler.Put(t.Context(), largest.GetRequestPut()); err != nil {
		t.Errorf("a put at etcd's limit gives %v", err)
	}
}
