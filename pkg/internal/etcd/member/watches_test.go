package member

import (
	"context"
	"math/rand/v2"
	"net"
	"slices"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3rpc"
	"go.etcd.io/etcd/server/v3/lease"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/proto"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

// dialEtcd reaches etcd's own watch service, past the client port.
func (m *member) dialEtcd(t *testing.T) *grpc.ClientConn {
	listener, server := bufconn.Listen(1<<20), grpc.NewServer()
	pb.RegisterWatchServer(server, v3rpc.NewWatchServer(m.etcd))
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	conn, err := grpc.NewClient("passthrough:etcd", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(int(api.GiB))))
	check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func openWatches(t *testing.T, conn *grpc.ClientConn, watches ...*pb.WatchCreateRequest) pb.Watch_WatchClient {
	stream, err := pb.NewWatchClient(conn).Watch(t.Context())
	check(t, err)
	for _, watch := range watches {
		check(t, stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: watch}}))
		askProgress(t, stream)
	}
	return stream
}

func askProgress(t *testing.T, stream pb.Watch_WatchClient) {
	check(t, stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_ProgressRequest{ProgressRequest: &pb.WatchProgressRequest{}}}))
}

// eventsUpTo reads until the stream reports that all its watches have reached the revision, and checks each such report.
func eventsUpTo(t *testing.T, stream pb.Watch_WatchClient, watches int, revision int64) map[int64][]*mvccpb.Event {
	replies := make(chan *pb.WatchResponse, 1<<16)
	go func() {
		for reply, err := stream.Recv(); err == nil; reply, err = stream.Recv() {
			replies <- reply
		}
	}()
	events, promised, confirmed, done := map[int64][]*mvccpb.Event{}, map[int64]int64{}, 0, false
	eventually(t, "the watches catch up", func() bool {
		for len(replies) > 0 {
			switch reply := <-replies; {
			case reply.Created:
				confirmed++
				promised[reply.WatchId] = 0
			case len(reply.Events) > 0:
				if first := reply.Events[0].Kv.ModRevision; first <= promised[reply.WatchId] {
					t.Fatalf("revision %d follows a report of progress up to %d", first, promised[reply.WatchId])
				}
				events[reply.WatchId] = append(events[reply.WatchId], reply.Events...)
			case confirmed == watches && reply.WatchId < 0:
				for id := range promised {
					promised[id] = reply.Header.Revision
				}
				done = reply.Header.Revision >= revision
			}
		}
		askProgress(t, stream)
		return done
	})
	return events
}

func TestWatchesFromThePastEqualEtcds(t *testing.T) {
	const keys, revisions = 60, 1200
	m, r := startMember(t), rand.New(rand.NewPCG(3, 3))
	for range revisions {
		check(t, m.write(t.Context(), r, keys))
	}
	_, err := m.etcd.Compact(t.Context(), &pb.CompactionRequest{Revision: 50, Physical: true})
	check(t, err)
	all := everything()
	watches := []*pb.WatchCreateRequest{
		{Key: all.Key, RangeEnd: all.RangeEnd, StartRevision: 50, PrevKv: true},
		{Key: []byte("b"), RangeEnd: []byte("a"), StartRevision: 60},
		{RangeEnd: []byte{0}, StartRevision: 400, PrevKv: true, Fragment: true},
		{Key: []byte(numbered(20)), StartRevision: 51, WatchId: 77},
		{Key: []byte(numbered(30)), RangeEnd: []byte{0}, StartRevision: 700, Filters: []pb.WatchCreateRequest_FilterType{pb.WatchCreateRequest_NOPUT}},
		{Key: all.Key, RangeEnd: all.RangeEnd, StartRevision: m.etcd.KV().Rev() - 1},
		{Key: all.Key, RangeEnd: all.RangeEnd, StartRevision: m.etcd.KV().Rev()},
	}
	replayed, stop := metric(t, "etcdpivot_replayed_events_total"), m.keepWriting(t, keys, false)
	stream := openWatches(t, m.dial(t), watches...)
	began := m.etcd.KV().Rev()
	eventually(t, "the writes go on", func() bool { return m.etcd.KV().Rev() > began+200 })
	stop()

	got := eventsUpTo(t, stream, len(watches), m.etcd.KV().Rev())
	want := eventsUpTo(t, openWatches(t, m.dialEtcd(t), watches...), len(watches), m.etcd.KV().Rev())
	for id := range want {
		if !slices.EqualFunc(got[id], want[id], func(a, b *mvccpb.Event) bool { return proto.Equal(a, b) }) {
			t.Errorf("the %d events of watch %d differ from etcd's %d", len(got[id]), id, len(want[id]))
		}
	}
	if replayed = metric(t, "etcdpivot_replayed_events_total") - replayed; len(want) != len(watches)-1 || len(got) != len(want) || replayed < revisions {
		t.Errorf("%d watches have events, against etcd's %d, and %v were replayed", len(got), len(want), replayed)
	}
}

func TestAWatchAnswersOneRequestForProgressAsSoonAsItHasItsHistory(t *testing.T) {
	m := startMember(t)
	first := m.etcd.KV().Put([]byte("k"), nil, lease.NoLease)
	last := m.etcd.KV().Put([]byte("other"), nil, lease.NoLease)
	stream := openWatches(t, m.dial(t), &pb.WatchCreateRequest{Key: []byte("k"), StartRevision: first})
	for {
		reply, err := stream.Recv()
		if check(t, err); len(reply.Events) > 0 {
			askProgress(t, stream)
		} else if !reply.Created && reply.Header.Revision >= last {
			return
		}
	}
}

// Watches begin all the time, so that some begin just as a write is applied.
func TestNoEventIsLostOrRepeatedWhereAReplayEnds(t *testing.T) {
	m := startMember(t)
	conn := m.dial(t)
	for range 200 {
		first := m.etcd.KV().Put([]byte("k"), nil, lease.NoLease)
		ctx, cancel := context.WithCancel(t.Context())
		stream, err := pb.NewWatchClient(conn).Watch(ctx)
		check(t, err)
		watch := &pb.WatchCreateRequest{Key: []byte("k"), StartRevision: first}
		check(t, stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: watch}}))
		last := first
		for range 50 {
			last = m.etcd.KV().Put([]byte("k"), nil, lease.NoLease)
		}
		for next := first; next <= last; {
			reply, err := stream.Recv()
			check(t, err)
			for _, event := range reply.Events {
				if next++; event.Kv.ModRevision != next-1 {
					t.Fatalf("got revision %d in place of %d", event.Kv.ModRevision, next-1)
				}
			}
		}
		cancel()
	}
}

// A client that does not read keeps the replay in its first batches.
func TestAReplayThatEndsEarlyLeavesNoGap(t *testing.T) {
	m := startMember(t)
	putAgain := func(size api.Size) int64 {
		reply, err := m.etcd.Put(t.Context(), &pb.PutRequest{Key: []byte("k"), Value: make([]byte, size)})
		check(t, err)
		return reply.Header.Revision
	}
	for _, how := range []string{"cancelled", "compacted"} {
		first := putAgain(api.MiB)
		for range 15 {
			putAgain(api.MiB)
		}
		stream := openWatches(t, m.dial(t), &pb.WatchCreateRequest{Key: []byte("k"), StartRevision: first})
		reply, err := stream.Recv()
		check(t, err)
		cancel := &pb.WatchRequest{RequestUnion: &pb.WatchRequest_CancelRequest{CancelRequest: &pb.WatchCancelRequest{WatchId: reply.WatchId}}}
		var compacted int64
		if last := putAgain(1); how == "compacted" {
			compacted = last - 1
			_, err = m.etcd.Compact(t.Context(), &pb.CompactionRequest{Revision: compacted})
		} else {
			err = stream.Send(cancel)
		}
		check(t, err)
		for next := first; !reply.Canceled; {
			reply, err = stream.Recv()
			check(t, err)
			for _, event := range reply.Events {
				if next++; event.Kv.ModRevision != next-1 {
					t.Fatalf("a %s watch gets revision %d in place of %d", how, event.Kv.ModRevision, next-1)
				}
			}
		}
		if reply.CompactRevision != compacted {
			t.Errorf("a %s watch ends with %v", how, reply)
		}
		if how == "compacted" {
			putAgain(1)
			check(t, stream.Send(cancel))
			if reply, err = stream.Recv(); !reply.GetCanceled() {
				t.Errorf("after its end it gets %.200v, %v", reply, err)
			}
		}
	}
}

// etcd chooses at random between a confirmation and a queued message, so this takes several tries.
func TestAQueuedReportOfProgressDoesNotFollowAReplay(t *testing.T) {
	m := startMember(t)
	for range 3 {
		stream := openWatches(t, m.dial(t), &pb.WatchCreateRequest{Key: []byte("a")})
		_, err := stream.Recv()
		check(t, err)
		// These fill the window, so that all else waits in etcd's queue.
		for range 16 {
			m.etcd.KV().Put([]byte("a"), make([]byte, api.MiB/2), lease.NoLease)
		}
		watchers := metric(t, "etcd_debugging_mvcc_watcher_total")
		create := func(key string, from int64) {
			watch := &pb.WatchCreateRequest{Key: []byte(key), StartRevision: from}
			check(t, stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: watch}}))
			watchers++
			eventually(t, "etcd has the watch", func() bool { return metric(t, "etcd_debugging_mvcc_watcher_total") >= watchers })
		}
		askProgress(t, stream)
		create("after the request for progress", 0)
		first := m.etcd.KV().Put([]byte("b"), nil, lease.NoLease)
		m.etcd.KV().Put([]byte("b"), nil, lease.NoLease)
		create("b", first)
		m.etcd.KV().Put([]byte("a"), nil, lease.NoLease)
		for newest := int64(0); newest <= first+1; {
			reply, err := stream.Recv()
			check(t, err)
			if reply.WatchId < 0 && reply.Header.Revision < newest {
				t.Fatalf("progress up to %d follows revision %d", reply.Header.Revision, newest)
			}
			for _, event := range reply.Events {
				newest = max(newest, event.Kv.ModRevision)
			}
		}
	}
}

func TestAWatchThatFallsFarBehindMustResume(t *testing.T) {
	m := startMember(t)
	stream := openWatches(t, m.dial(t), &pb.WatchCreateRequest{Key: []byte("k")})
	_, err := stream.Recv()
	check(t, err)
	// These bypass raft, which would take a minute.
	for i := range 21_000 {
		m.etcd.KV().Put([]byte("k"), make([]byte, max(1, 200_000-10_000*i)), lease.NoLease)
	}
	eventually(t, "the member knows its revision", func() bool { return m.prover.prove(t.Context()) && m.Revision() > 21_000 })
	events := 0
	for reply := (&pb.WatchResponse{}); err == nil && events < 21_000; reply, err = stream.Recv() {
		events += len(reply.Events)
	}
	if status.Code(err) != codes.Unavailable {
		t.Errorf("after %d events the stream ends with %v", events, err)
	}
}
