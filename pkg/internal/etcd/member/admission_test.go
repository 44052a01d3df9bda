package member

import (
	"context"
	"net"
	"runtime"
	"runtime/debug"
	"slices"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

const memoryLimit, largeValues = 256 * api.MiB, 24

// startLimited starts a member with little memory, which holds large values and one that is just ordinary.
func startLimited(t *testing.T) (*member, pb.KVClient) {
	m := startMember(t)
	before := debug.SetMemoryLimit(int64(memoryLimit))
	t.Cleanup(func() { debug.SetMemoryLimit(before) })
	kv := pb.NewKVClient(m.dial(t))
	for i := range largeValues {
		_, err := kv.Put(t.Context(), &pb.PutRequest{Key: []byte(numbered(i)), Value: make([]byte, api.MiB)})
		check(t, err)
	}
	_, err := kv.Put(t.Context(), &pb.PutRequest{Key: []byte("small"), Value: make([]byte, 60*api.KiB)})
	check(t, err)
	return m, kv
}

func get(req *pb.RangeRequest) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: req}}
}

func TestACallThatCannotFitIsRefusedWithoutEffect(t *testing.T) {
	m, kv := startLimited(t)
	write := put("written", make([]byte, 1400*api.KiB))
	for _, read := range []*pb.RangeRequest{everything(), {Key: []byte("written")}} {
		_, err := kv.Txn(t.Context(), &pb.TxnRequest{Success: append([]*pb.RequestOp{write}, slices.Repeat([]*pb.RequestOp{get(read)}, 120)...)})
		if status.Code(err) != codes.ResourceExhausted || m.space.read(t.Context(), "written") != nil {
			t.Errorf("a transaction that reads %v 120 times ends with %v", read, err)
		}
	}
	debug.SetMemoryLimit(int64(40 * api.MiB))
	whole := everything()
	whole.SortTarget, whole.Limit = pb.RangeRequest_MOD, -1
	if _, err := streamed(t.Context(), kv, whole); status.Code(err) != codes.ResourceExhausted {
		t.Errorf("a stream that etcd would send as one message ends with %v", err)
	}
}

// deafConn stops reading for good once it has had enough for a handshake.
type deafConn struct {
	net.Conn
	left int
	ctx  context.Context
}

func (c *deafConn) Read(p []byte) (int, error) {
	if c.left <= 0 {
		<-c.ctx.Done()
	}
	n, err := c.Conn.Read(p)
	c.left -= n
	return n, err
}

func (m *member) dialDeaf(t *testing.T) *grpc.ClientConn {
	return m.dial(t, grpc.WithContextDialer(func(_ context.Context, address string) (net.Conn, error) {
		conn, err := net.Dial("tcp", address)
		return &deafConn{conn, 32 << 10, t.Context()}, err
	}))
}

// callDeafly makes so many calls on a connection that reads none of the replies.
func (m *member) callDeafly(t *testing.T, method string, request proto.Message, calls int) {
	conn, kind := m.dialDeaf(t), &grpc.StreamDesc{ServerStreams: true, ClientStreams: method == pb.Watch_Watch_FullMethodName}
	for range calls {
		// The last calls fail if the connection has been cut by then.
		if stream, err := conn.NewStream(t.Context(), kind, method); err == nil {
			_ = stream.SendMsg(request)
		}
	}
}

func liveHeap() api.Size {
	var stats runtime.MemStats
	// The second collection empties the pools.
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return api.Size(stats.HeapAlloc)
}

// Each kind asks for more than the memory.
func TestNoKindOfUnreadReplyExhaustsTheMemoryOrHoldsOthersUp(t *testing.T) {
	m, kv := startLimited(t)
	sorted := everything()
	sorted.SortTarget = pb.RangeRequest_MOD
	watch := &pb.WatchCreateRequest{Key: []byte("/k/"), RangeEnd: []byte("/k0"), StartRevision: 1}
	for _, c := range []struct {
		name, method string
		request      proto.Message
		calls        int
	}{
		{"ranges", pb.KV_Range_FullMethodName, everything(), 40},
		{"sorted ranges", pb.KV_Range_FullMethodName, sorted, 40},
		{"transactions", pb.KV_Txn_FullMethodName, &pb.TxnRequest{Success: []*pb.RequestOp{get(everything())}}, 40},
		{"large values", pb.KV_Range_FullMethodName, &pb.RangeRequest{Key: []byte(numbered(0))}, 300},
		{"small values", pb.KV_Range_FullMethodName, &pb.RangeRequest{Key: []byte("small")}, 3000},
		{"streams", pb.KV_RangeStream_FullMethodName, everything(), 200},
		{"watches", pb.Watch_Watch_FullMethodName, &pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: watch}}, 200},
	} {
		t.Run(c.name, func(t *testing.T) {
			before := liveHeap()
			m.callDeafly(t, c.method, c.request, c.calls)
			eventually(t, "most calls wait", func() bool { return int(metric(t, "etcdpivot_admission_waiting")) > c.calls*3/4 })
			if grown := liveHeap() - before; grown > memoryLimit/2 {
				t.Errorf("the heap has grown by %s", grown)
			}
			if reply, err := kv.Range(t.Context(), everything()); len(reply.GetKvs()) != largeValues {
				t.Errorf("another client gets %d keys: %v", len(reply.GetKvs()), err)
			}
		})
		eventually(t, "the memory is free again", func() bool {
			runtime.GC()
			return metric(t, "etcdpivot_admission_held_bytes")+metric(t, "etcdpivot_admission_waiting") == 0
		})
	}
}

func TestClientsThatStopReadingAreCutWhenAnotherNeedsTheirMemory(t *testing.T) {
	m, kv := startLimited(t)
	before := metric(t, "etcdpivot_admission_disconnects_total")
	for range 4 {
		m.callDeafly(t, pb.KV_Range_FullMethodName, everything(), 1)
	}
	eventually(t, "one is cut", func() bool { return metric(t, "etcdpivot_admission_disconnects_total") > before })
	if reply, err := kv.Range(t.Context(), everything()); len(reply.GetKvs()) != largeValues {
		t.Errorf("another client gets %d keys: %v", len(reply.GetKvs()), err)
	}
}
