package clientport

import (
	"context"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/goleak"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/etcdconfig"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func TestEveryCallOfEtcdHasADecision(t *testing.T) {
	t.Parallel()
	offered := map[string]bool{}
	cfg := etcdconfig.New(datadir.Dir{Data: t.TempDir()}, state.Settings{Quota: api.GiB}, zap.NewNop())
	cfg.ClusterState = embed.ClusterStateFlagNew
	etcd, err := embed.StartEtcd(cfg)
	check(t, err)
	defer etcd.Close()
	<-etcd.Server.ReadyNotify()
	server := (&Service{cfg: Config{Etcd: etcd.Server}}).newGRPCServer(t.Context())
	defer server.Stop()
	for service, info := range server.GetServiceInfo() {
		for _, method := range info.Methods {
			name := "/" + service + "/" + method.Name
			offered[name] = true
			streams := method.IsClientStream || method.IsServerStream
			switch d, decided := calls[name]; {
			case !decided:
				t.Errorf("%s has no decision; add it to calls", name)
			case d.handling == refused && d.why == "":
				t.Errorf("%s is refused without a reason", name)
			case streams && (d.handling == held || d.handling == planned), !streams && (d.handling == longLived || d.handling == snapshotting):
				t.Errorf("the handling of %s does not fit its kind of call", name)
			}
		}
	}
	for name := range calls {
		if !offered[name] {
			t.Errorf("etcd no longer offers %s", name)
		}
	}
}

func TestACallWithoutADecisionIsRefused(t *testing.T) {
	_, err := gate{}.unary(peer.NewContext(t.Context(), &peer.Peer{Addr: &connection{Peer: &pki.Peer{Addr: &net.TCPAddr{}}}}), nil, &grpc.UnaryServerInfo{FullMethod: "/etcdserverpb.KV/New"}, nil)
	if status.Code(err) != codes.FailedPrecondition {
		t.Errorf("got %v", err)
	}
}

// unread is a stream whose client takes that many messages, a minute apart, and then stops reading.
type unread struct {
	grpc.ServerStream
	left  *int
	ended chan struct{}
}

func (unread) Context() context.Context { return context.Background() }

func (s unread) SendMsg(any) error {
	if *s.left--; *s.left >= 0 {
		time.Sleep(time.Minute)
		return nil
	}
	<-s.ended
	return io.ErrClosedPipe
}

func TestASnapshotIsCutOffWhenItStallsOrADefragmentationBegins(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s Snapshots
		serve := func() {
			stream := unread{left: new(5), ended: make(chan struct{})}
			defer close(stream.ended)
			err := s.serve(stream, func(context.Context) error { return nil }, func(stream grpc.ServerStream) (err error) {
				for err == nil {
					err = stream.SendMsg(nil)
				}
				return err
			})
			if status.Code(err) != codes.Aborted || s.open.Load() != 0 {
				t.Errorf("got %v, with %d open", err, s.open.Load())
			}
		}
		takes(t, 5*time.Minute+snapshotStall, "a snapshot that is slow and then stalls", serve)
		time.AfterFunc(6*time.Minute, s.Cut.Notify)
		takes(t, 6*time.Minute, "one that is cut off", serve)
	})
}

// BenchmarkNoLimits measures what the checks of limits and the audit trail add to a call whose certificate has no limits.
func BenchmarkNoLimits(b *testing.B) {
	const method = "/etcdserverpb.KV/Range"
	ctx, req := peer.NewContext(b.Context(), &peer.Peer{Addr: &connection{Peer: &pki.Peer{}}}), &pb.RangeRequest{}
	for s := new(Service); b.Loop(); {
		if err := s.checkLimits(ctx, callerOf(ctx), method, req); err != nil || isAdministrative(method, req) {
			b.Fatal(err)
		}
	}
}

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
