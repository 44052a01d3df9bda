package fleet

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

var prefixSeeds = flag.Uint64("prefix-seeds", 12, "how many certificates to try random requests with")

// intruder makes random requests near the edges of its prefixes, and notes every key that the replies tell it of.
type intruder struct {
	*rand.Rand
	prefixes []string
	leases   []int64
	seen     []string
}

// shortKeys are all of up to three of these bytes, which are neighbours or the ends of the key space.
func shortKeys() (keys []string) {
	for last := []string{""}; len(last[0]) < 3; keys = append(keys, last...) {
		var next []string
		for _, key := range last {
			next = append(next, key+"\x00", key+"a", key+"b", key+"c", key+"\xff")
		}
		last = next
	}
	return keys
}

func (in *intruder) inside(key string) bool {
	return slices.ContainsFunc(in.prefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}

func (in *intruder) span() (key, end []byte) {
	keys, prefix := shortKeys(), in.prefixes[in.IntN(len(in.prefixes))]
	key = []byte([]string{keys[in.IntN(len(keys))], prefix, prefix + keys[in.IntN(5)], prefix + keys[in.IntN(5)]}[in.IntN(4)])
	limit := clientv3.GetPrefixRangeEnd(prefix)
	return key, []byte([]string{"", "", "", "", limit, limit, limit + "\x00", "\x00", keys[in.IntN(len(keys))]}[in.IntN(9)])
}

func (in *intruder) lease() int64 { return in.leases[in.IntN(len(in.leases))] }

func (in *intruder) op(depth int) *pb.RequestOp {
	switch key, end := in.span(); in.IntN(3 + min(depth, 1)) {
	case 0:
		return &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: &pb.RangeRequest{Key: key, RangeEnd: end}}}
	case 1:
		return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: key, PrevKv: true, Lease: []int64{0, in.lease()}[in.IntN(2)]}}}
	case 2:
		return &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: key, RangeEnd: end, PrevKv: true}}}
	}
	txn := &pb.TxnRequest{Success: []*pb.RequestOp{in.op(depth - 1)}, Failure: []*pb.RequestOp{in.op(depth - 1)}}
	if key, end := in.span(); in.IntN(2) == 0 {
		txn.Compare = []*pb.Compare{{Key: key, RangeEnd: end, Target: pb.Compare_VERSION, Result: pb.Compare_GREATER}}
	}
	return &pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: txn}}
}

func (in *intruder) saw(kvs ...*mvccpb.KeyValue) {
	for _, kv := range kvs {
		if kv != nil {
			in.seen = append(in.seen, string(kv.Key))
		}
	}
}

// sawTxn counts the keys that a comparison has covered as seen, since its result tells of them.
func (in *intruder) sawTxn(req *pb.TxnRequest, reply *pb.TxnResponse) {
	for _, c := range req.GetCompare() {
		in.seen = append(in.seen, string(c.Key))
		for _, key := range shortKeys() {
			if key > string(c.Key) && (key < string(c.RangeEnd) || string(c.RangeEnd) == "\x00") {
				in.seen = append(in.seen, key)
			}
		}
	}
	ops := map[bool][]*pb.RequestOp{true: req.GetSuccess(), false: req.GetFailure()}[reply.GetSucceeded()]
	for i, r := range reply.GetResponses() {
		in.saw(slices.Concat(r.GetResponseRange().GetKvs(), r.GetResponseDeleteRange().GetPrevKvs(), []*mvccpb.KeyValue{r.GetResponsePut().GetPrevKv()})...)
		in.sawTxn(ops[i].GetRequestTxn(), r.GetResponseTxn())
	}
}

func TestALimitedCertificateNeverReadsOrChangesAKeyOutsideItsPrefixes(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: e2e.FoundOnNode})
	c.Healthy()
	h, owner := c.Host("cp-1"), c.EtcdOf()
	outcomes := map[codes.Code]int{}
	for seed := range *prefixSeeds {
		in := &intruder{Rand: rand.New(rand.NewPCG(seed, 0))}
		var flags []string
		for range 1 + in.IntN(2) {
			in.prefixes = append(in.prefixes, []string{"a", "b", "c", "ab", "ba", "bb", "ac"}[in.IntN(7)])
			flags = append(flags, "--prefix", in.prefixes[len(in.prefixes)-1])
		}
		conn := c.GRPCTo(h, c.Issue("intruder", flags...))
		kv, leases := pb.NewKVClient(conn), pb.NewLeaseClient(conn)
		// The owner attaches keys to a lease of its own, and to one of the intruder's.
		foreign, err := owner.Grant(c.Ctx, 3600)
		c.Must(err)
		own, err := leases.LeaseGrant(c.Ctx, &pb.LeaseGrantRequest{TTL: 3600})
		c.Must(err)
		in.leases = []int64{int64(foreign.ID), own.ID}
		for keys := range slices.Chunk(shortKeys(), 100) {
			var puts []clientv3.Op
			for _, key := range keys {
				puts = append(puts, clientv3.OpPut(key, "", clientv3.WithLease(clientv3.LeaseID(in.lease()))))
			}
			_, err := owner.Txn(c.Ctx).Then(puts...).Commit()
			c.Must(err)
		}
		outside := func() (state []string) {
			all, err := owner.Get(c.Ctx, "\x00", clientv3.WithFromKey())
			c.Must(err)
			for _, kv := range all.Kvs {
				if key := string(kv.Key); !in.inside(key) && !strings.HasPrefix(key, "/etcdpivot/") {
					state = append(state, fmt.Sprintf("%q at %d", key, kv.ModRevision))
				}
			}
			return state
		}
		before := outside()
		watch, err := pb.NewWatchClient(conn).Watch(c.Ctx)
		c.Must(err)
		for range 300 {
			switch op := in.op(0); in.IntN(8) {
			case 0:
				reply, callErr := kv.Range(c.Ctx, cmp.Or(op.GetRequestRange(), &pb.RangeRequest{}))
				in.saw(reply.GetKvs()...)
				err = callErr
			case 1:
				_, err = kv.Put(c.Ctx, cmp.Or(op.GetRequestPut(), &pb.PutRequest{}))
			case 2:
				_, err = kv.DeleteRange(c.Ctx, cmp.Or(op.GetRequestDeleteRange(), &pb.DeleteRangeRequest{}))
			case 3:
				held, _ := leases.LeaseTimeToLive(c.Ctx, &pb.LeaseTimeToLiveRequest{ID: in.lease(), Keys: true})
				for _, key := range held.GetKeys() {
					in.seen = append(in.seen, string(key))
				}
				granted, _ := leases.LeaseGrant(c.Ctx, &pb.LeaseGrantRequest{TTL: 3600})
				in.leases = append(in.leases, granted.GetID())
				_, err = leases.LeaseRevoke(c.Ctx, &pb.LeaseRevokeRequest{ID: in.lease()})
			case 4:
				key, end := in.span()
				err = watch.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{Key: key, RangeEnd: end, StartRevision: 1}}})
			default:
				txn := &pb.TxnRequest{Success: []*pb.RequestOp{in.op(3)}}
				reply, callErr := kv.Txn(c.Ctx, txn)
				in.sawTxn(txn, reply)
				err = callErr
			}
			outcomes[status.Code(err)]++
		}
		// etcd answers a request for progress only once every watch has caught up, so it is repeated.
		c.Must(watch.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{Key: []byte(in.prefixes[0]), StartRevision: 1}}}))
		for caughtUp := false; !caughtUp; {
			c.Must(watch.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_ProgressRequest{ProgressRequest: &pb.WatchProgressRequest{}}}))
			reply, err := watch.Recv()
			c.Must(err)
			for _, event := range reply.Events {
				in.saw(event.Kv)
			}
			caughtUp = reply.WatchId == clientv3.InvalidWatchID && !reply.Created
		}
		e2e.Equal(t, fmt.Sprintf("seed %d, %q: the keys outside", seed, in.prefixes), outside(), before)
		if i := slices.IndexFunc(in.seen, func(key string) bool { return !in.inside(key) }); i >= 0 || len(in.seen) == 0 {
			t.Errorf("seed %d, %q: of the %d keys that it has seen, these lie outside: %q", seed, in.prefixes, len(in.seen), slices.DeleteFunc(in.seen, in.inside))
		}
	}
	if t.Log(outcomes); outcomes[codes.OK] < 100 || outcomes[codes.PermissionDenied] < 100 {
		t.Errorf("too few requests are allowed or refused to show anything")
	}
	c.LogSays(h.Name, `result="Refused" who="client intruder`, "a key lies outside the certificate's prefixes")
	if lines := strings.Count(c.Log(h.Name), `result="Refused"`); lines >= outcomes[codes.PermissionDenied]/2 {
		t.Errorf("%d refusals take %d lines of the log", outcomes[codes.PermissionDenied], lines)
	}
}
