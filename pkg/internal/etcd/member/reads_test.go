package member

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3rpc"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/protobuf/proto"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
)

// These tests read through the client port, beside etcd's own services on the same store.

// dial has a fixed window, so that the member can send only so much to a client that does not read.
func (m *member) dial(t *testing.T, options ...grpc.DialOption) *grpc.ClientConn {
	tls, err := m.host.Credentials.ClientTLS(pki.AnyHost)
	check(t, err)
	tls.NextProtos = nil
	options = append(options, grpc.WithTransportCredentials(credentials.NewTLS(tls)), grpc.WithStaticStreamWindowSize(1<<20),
		grpc.WithStaticConnWindowSize(1<<20), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)))
	conn, err := grpc.NewClient(netip.AddrPortFrom(m.host.Address, m.host.Ports.Client).String(), options...)
	check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// metric adds up the series of that name whose labels include those values. A histogram gives its count.
func metric(t *testing.T, name string, values ...string) (sum float64) {
	families, err := prometheus.DefaultGatherer.Gather()
	check(t, err)
	for _, family := range families {
		for _, m := range family.Metric {
			var has []string
			for _, label := range m.Label {
				has = append(has, label.GetValue())
			}
			if family.GetName() == name && !slices.ContainsFunc(values, func(v string) bool { return !slices.Contains(has, v) }) {
				sum += m.GetCounter().GetValue() + m.GetGauge().GetValue() + float64(m.GetHistogram().GetSampleCount())
			}
		}
	}
	return sum
}

// eventually has a limit only to end a test that hangs.
func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	for !holds() {
		if !wake.Sleep(ctx, 10*time.Millisecond) {
			t.Fatal("never true: " + what)
		}
	}
}

func numbered(i int) string { return fmt.Sprintf("/k/%04d", i) }

func everything() *pb.RangeRequest {
	return &pb.RangeRequest{Key: []byte("/k/"), RangeEnd: []byte("/k0")}
}

// write makes one seeded change: puts, a deletion of some keys, or both.
func (m *member) write(ctx context.Context, r *rand.Rand, keys int) error {
	var ops []*pb.RequestOp
	first := r.IntN(keys)
	for i := range []int{0, 1, 1, 1, 8}[r.IntN(5)] {
		ops = append(ops, put(numbered(first+i), fmt.Appendf(nil, "%0*d", []int{1, 900, 9000}[r.IntN(3)], r.Int())))
	}
	if len(ops) != 1 {
		deletion := &pb.DeleteRangeRequest{Key: []byte(numbered(first + 8)), RangeEnd: []byte(numbered(first + 10))}
		ops = append(ops, &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: deletion}})
	}
	_, err := m.etcd.Txn(ctx, &pb.TxnRequest{Success: ops})
	return err
}

// keepWriting returns a function that stops it. It also defragments, and compacts if it may.
func (m *member) keepWriting(t *testing.T, keys int, compact bool) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var writing sync.WaitGroup
	writing.Go(func() {
		r := rand.New(rand.NewPCG(1, 1))
		for i := 1; ctx.Err() == nil; i++ {
			err := m.write(t.Context(), r, keys)
			if i%20 == 0 && compact && err == nil {
				_, err = m.etcd.Compact(t.Context(), &pb.CompactionRequest{Revision: m.etcd.KV().Rev()})
			}
			if i%97 == 0 && err == nil {
				err = m.etcd.Defragment()
			}
			if err != nil {
				t.Error(err)
			}
		}
	})
	return func() {
		cancel()
		writing.Wait()
	}
}

func streamed(ctx context.Context, kv pb.KVClient, req *pb.RangeRequest) (*pb.RangeResponse, error) {
	stream, err := kv.RangeStream(ctx, req)
	whole := &pb.RangeResponse{}
	for err == nil {
		var part *pb.RangeStreamResponse
		if part, err = stream.Recv(); err == nil {
			if whole.Header != nil {
				return nil, errors.New("a message follows the one with the header")
			}
			proto.Merge(whole, part.RangeResponse)
		}
	}
	if errors.Is(err, io.EOF) {
		return whole, nil
	}
	return nil, err
}

func TestRangesEqualEtcdsWhileTheStoreChanges(t *testing.T) {
	const keys = 700
	m, r := startMember(t), rand.New(rand.NewPCG(2, 2))
	for range keys {
		check(t, m.write(t.Context(), r, keys))
	}
	defer m.keepWriting(t, keys, true)()
	ours, etcds := pb.NewKVClient(m.dial(t)), v3rpc.NewKVServer(m.etcd)
	fast := metric(t, "etcdpivot_fast_ranges_total")
	const wanted = 300
	for compared := 0; compared < wanted; {
		req := everything()
		req.Limit, req.CountOnly, req.KeysOnly = []int64{0, 1, 200}[r.IntN(3)], r.IntN(4) == 0, r.IntN(8) == 0
		req.Serializable = r.IntN(2) == 0
		var got *pb.RangeResponse
		var err error
		before := m.etcd.KV().Rev()
		if r.IntN(3) == 0 {
			if got, err = streamed(t.Context(), ours, req); errors.Is(err, rpctypes.ErrGRPCCompacted) {
				continue
			}
		} else {
			req.SortOrder = []pb.RangeRequest_SortOrder{0, 0, 0, 1, 2}[r.IntN(5)]
			got, err = ours.Range(t.Context(), req)
		}
		check(t, err)
		req.Revision = got.Header.Revision
		want, err := etcds.Range(t.Context(), req)
		if errors.Is(err, rpctypes.ErrGRPCCompacted) {
			continue
		}
		check(t, err)
		compared++
		if want.Header.Revision = req.Revision; req.Revision < before || !proto.Equal(got, want) {
			t.Fatalf("%v after revision %d:\n got %.300v, count %d\nwant %.300v, count %d", req, before, got, got.Count, want, want.Count)
		}
	}
	if fast = metric(t, "etcdpivot_fast_ranges_total") - fast; fast < wanted/2 {
		t.Errorf("only %v ranges took the fast path", fast)
	}
}

func TestWithoutAQuorumOnlyASerializableRangeIsAnswered(t *testing.T) {
	m := startMember(t)
	kv := pb.NewKVClient(m.dial(t))
	// This voter never starts, and no other program listens on its address.
	absent := membership.NewMember("", types.MustNewURLs([]string{"https://127.23.79.2:2380"}), "", nil)
	_, err := m.etcd.AddMember(t.Context(), *absent)
	check(t, err)
	unary := func(ctx context.Context, kv pb.KVClient, req *pb.RangeRequest) (*pb.RangeResponse, error) {
		return kv.Range(ctx, req)
	}
	for _, read := range []func(context.Context, pb.KVClient, *pb.RangeRequest) (*pb.RangeResponse, error){unary, streamed} {
		req := everything()
		req.Serializable = true
		_, err := read(t.Context(), kv, req)
		check(t, err)
		// A slow machine can only make this fail for another reason.
		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		reply, err := read(ctx, kv, everything())
		cancel()
		if err == nil {
			t.Errorf("a linearizable range is answered with %v", reply)
		}
	}
}

func TestFastRangesFailAndCountAsEtcdsDo(t *testing.T) {
	m := startMember(t)
	ours, etcds := pb.NewKVClient(m.dial(t)), v3rpc.NewKVServer(m.etcd)
	for i := range 5 {
		_, err := ours.Put(t.Context(), &pb.PutRequest{Key: []byte(numbered(i)), Value: make([]byte, 100*api.KiB)})
		check(t, err)
	}
	_, err := ours.Compact(t.Context(), &pb.CompactionRequest{Revision: 4})
	check(t, err)
	for _, req := range []*pb.RangeRequest{
		{Key: []byte("a"), RangeEnd: []byte("b"), Revision: 3}, {Key: []byte("a"), RangeEnd: []byte("b"), Revision: 1000},
		{RangeEnd: []byte("b")}, {Key: []byte("a"), RangeEnd: []byte("b"), SortOrder: 7},
	} {
		_, want := etcds.Range(t.Context(), req)
		_, got := ours.Range(t.Context(), req)
		if _, ofStream := streamed(t.Context(), ours, req); want == nil || !errors.Is(got, want) || !errors.Is(ofStream, want) {
			t.Errorf("%v fails with %v, and as a stream with %v, want %v", req, got, ofStream, want)
		}
	}

	counts := func() []float64 {
		return []float64{
			metric(t, "grpc_server_handled_total", "Range", "OK"), metric(t, "etcd_server_request_duration_seconds", "Range"),
			metric(t, "etcd_network_client_grpc_sent_bytes_total"), metric(t, "etcd_network_client_grpc_received_bytes_total"),
		}
	}
	before := counts()
	reply, err := ours.Range(t.Context(), everything())
	check(t, err)
	after := counts()
	// The member's own reads count towards the durations too.
	if after[0]-before[0] != 1 || after[1] == before[1] ||
		int(after[2]-before[2]) != proto.Size(reply) || int(after[3]-before[3]) != proto.Size(everything()) {
		t.Errorf("a reply of %d bytes takes etcd's metrics from %v to %v", proto.Size(reply), before, after)
	}
}
