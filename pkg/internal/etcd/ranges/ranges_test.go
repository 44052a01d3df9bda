package ranges

import (
	"errors"
	"flag"
	"fmt"
	"math"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/pkg/v3/traceutil"
	"go.etcd.io/etcd/server/v3/etcdserver/txn"
	"go.etcd.io/etcd/server/v3/lease"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"
)

var seeds = flag.Uint64("seeds", 4, "how many seeded histories to compare with etcd's own results")

func eachSeed(t *testing.T, run func(*testing.T, *store)) {
	for seed := range *seeds {
		// The sizes lie on both sides of a step, and of a small count.
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { run(t, newStore(t, seed, []int{12, 4000, 300, 1200}[seed%4])) })
	}
}

type encoded []byte

func (e *encoded) Append(data []byte) { *e = append(*e, data...) }

// read calls meanwhile after every so many bytes.
func read(t testing.TB, r *Reader, meter Meter, req *pb.RangeRequest, bytes int64, meanwhile func()) (*pb.RangeResponse, error) {
	var body encoded
	cursor, err := r.Open(req)
	for err == nil && !cursor.Done() {
		err = cursor.Read(t.Context(), meter, &body, bytes)
		meanwhile()
	}
	if err != nil {
		return nil, err
	}
	reply, err := cursor.Summary(t.Context(), meter)
	if err != nil {
		return nil, err
	}
	return reply, proto.UnmarshalOptions{Merge: true}.Unmarshal(body, reply)
}

func (s *store) etcdsOwn(req *pb.RangeRequest) (*pb.RangeResponse, error) {
	reply, _, err := txn.Range(s.t.Context(), zap.NewNop(), s.kv, req, true)
	return reply, err
}

func (s *store) anyRequest() *pb.RangeRequest {
	req := &pb.RangeRequest{CountOnly: s.rand.IntN(4) == 0, KeysOnly: s.rand.IntN(6) == 0, SortOrder: pb.RangeRequest_SortOrder(s.rand.IntN(2))}
	req.Key, req.RangeEnd = s.anyRange()
	req.Limit = []int64{-1, 0, 1, 2, 7, 126, 127, 128, 500, 638, 639, math.MaxInt64}[s.rand.IntN(12)]
	req.Revision = []int64{0, 0, -1, s.kv.Rev() + 1 - s.rand.Int64N(80), s.kv.FirstRev() - s.rand.Int64N(2)}[s.rand.IntN(5)]
	return req
}

func TestRepliesEqualEtcds(t *testing.T) {
	var compared, refused, continued, remembered int
	eachSeed(t, func(t *testing.T, s *store) {
		s.fill()
		r := New(s)
		req := s.anyRequest()
		for range 600 {
			s.changeSome(6)
			if !Usual(req) {
				t.Fatalf("%v is left to etcd", req)
			}
			want, wantErr := s.etcdsOwn(req)
			var spent bill
			got, err := read(t, r, &spent, req, 1+s.rand.Int64N(60_000), func() { s.changeSome(2) })
			switch {
			case wantErr != nil && errors.Is(err, wantErr):
				refused++
			case wantErr == nil && errors.Is(err, mvcc.ErrCompacted) && readAt(req, want) < s.kv.FirstRev():
				// A compaction has overtaken the read.
			case err != nil || wantErr != nil || !proto.Equal(got, want):
				t.Fatalf("%v:\n got %.400v, count %d, %v\nwant %.400v, count %d, %v", req, got, got.GetCount(), err, want, want.GetCount(), wantErr)
			default:
				compared++
			}
			if got.GetCount() > smallCount && spent.keys-len(got.Kvs) < smallCount/countedPerKey {
				remembered++
			}
			if got.GetMore() && s.rand.IntN(4) > 0 {
				continued++
				req.Key = after(got.Kvs[len(got.Kvs)-1].Key)
				// Some clients page through the newest revision.
				req.Revision = []int64{readAt(req, got), readAt(req, got), 0}[s.rand.IntN(3)]
			} else {
				req = s.anyRequest()
			}
		}
	})
	t.Logf("%d replies and %d refusals were equal; %d continued a list, and %d had a large count from memory", compared, refused, continued, remembered)
	if min(compared, refused, continued, remembered) == 0 {
		t.Error("one of those cases never came up")
	}
}

func readAt(req *pb.RangeRequest, reply *pb.RangeResponse) int64 {
	if req.Revision > 0 {
		return req.Revision
	}
	return reply.Header.Revision
}

func TestALargeRangeIsCountedOnlyOnce(t *testing.T) {
	s := newStore(t, 1, 4000)
	s.fill()
	r := New(s)
	cost := func(req *pb.RangeRequest) (*pb.RangeResponse, int) {
		var spent bill
		reply, err := read(t, r, &spent, req, math.MaxInt64, func() {})
		check(t, err)
		return reply, spent.keys
	}
	page := &pb.RangeRequest{Key: []byte("/a/"), RangeEnd: []byte("/a0"), Limit: 100}
	first, keys := cost(page)
	if keys < unknownCount/countedPerKey {
		t.Errorf("the first count spends only %d", keys)
	}
	s.kv.Put([]byte("/a/new"), nil, lease.NoLease)
	if again, keys := cost(page); keys != 100 || again.Count != first.Count+1 {
		t.Errorf("after a write, the first page spends %d and counts %d, against %d before", keys, again.Count, first.Count)
	}
	page.Key, page.Revision = after(first.Kvs[99].Key), first.Header.Revision
	if second, keys := cost(page); keys != 100 || second.Count != first.Count-100 {
		t.Errorf("the second page spends %d and counts %d", keys, second.Count)
	}
}

func TestACountIsNotDerivedFromCompactedHistory(t *testing.T) {
	s := newStore(t, 1, 100)
	s.fill()
	r, count := New(s), &pb.RangeRequest{Key: []byte{0}, RangeEnd: []byte{0}, CountOnly: true}
	for _, want := range []int64{100, 99} {
		if got, err := read(t, r, &bill{}, count, 1, nil); got.GetCount() != want {
			t.Errorf("counted %d, want %d: %v", got.GetCount(), want, err)
		}
		s.kv.DeleteRange(keyAt(int(want)-1), nil)
		done, err := s.kv.Compact(traceutil.TODO(), s.kv.Put(keyAt(0), nil, lease.NoLease))
		check(t, err)
		<-done
	}
}

func TestKeysOfLargeTransactionsAreLeftToEtcdOnlyAtTheCostOfATurn(t *testing.T) {
	for others, wantTurn := range map[int]bool{changesPerKey - 1: false, changesPerKey: true} {
		s := newStore(t, 1, 1)
		write := s.kv.Write(traceutil.TODO())
		for i := range others {
			write.Put(keyAt(i), nil, lease.NoLease)
		}
		write.Put([]byte("last"), []byte("value"), lease.NoLease)
		write.End()
		var spent bill
		reply, err := read(t, New(s), &spent, &pb.RangeRequest{Key: []byte("l"), RangeEnd: []byte("m")}, 1, func() {})
		check(t, err)
		if string(reply.Kvs[0].Value) != "value" || (spent.keys > stepKeys) != wantTurn {
			t.Errorf("after %d other changes it reads %v, and spends %d", others, reply.Kvs, spent.keys)
		}
	}
}

func TestUnusualRequestsAreLeftToEtcdAndMeasuredAsItReadsThem(t *testing.T) {
	s := newStore(t, 1, 1)
	for i := range 1000 {
		s.kv.Put(fmt.Append(nil, "k", i), make([]byte, 1000), lease.NoLease)
	}
	for name, c := range map[string]struct {
		req    *pb.RangeRequest
		values int
	}{
		"one key":               {&pb.RangeRequest{}, 1},
		"the newest key":        {&pb.RangeRequest{Limit: 1, SortTarget: pb.RangeRequest_MOD, SortOrder: pb.RangeRequest_DESCEND}, 1000},
		"the last key":          {&pb.RangeRequest{Limit: 1, SortOrder: pb.RangeRequest_DESCEND}, 1000},
		"a sorted first page":   {&pb.RangeRequest{Limit: 10, SortTarget: pb.RangeRequest_VERSION}, 10},
		"a filter":              {&pb.RangeRequest{Limit: 1, MinModRevision: 5}, 1000},
		"keys by value":         {&pb.RangeRequest{KeysOnly: true, SortTarget: pb.RangeRequest_VALUE}, 1000},
		"a revision to come":    {&pb.RangeRequest{Revision: 5000, MaxCreateRevision: 1}, 1000},
		"an order that is none": {&pb.RangeRequest{SortOrder: 9}, 1000},
	} {
		if c.req.Key = []byte("k0"); name != "one key" {
			c.req.RangeEnd = []byte("l")
		}
		var spent bill
		check(t, New(s).Measure(t.Context(), &spent, c.req))
		if Usual(c.req) || spent.bytes < 1000*c.values || spent.bytes > 1030*c.values {
			t.Errorf("%s: usual is %t, and it measures %d bytes for %d values", name, Usual(c.req), spent.bytes, c.values)
		}
	}
}
