package backup

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net/netip"
	"strings"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/store"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// window bounds how far a member may send ahead of the store, and so the saver's memory.
const window = 4 << 20

// FromMember streams from the client port of one of this cluster's members.
func FromMember(address netip.Addr, port uint16, creds pki.Credentials) Source {
	return func(ctx context.Context) (Stream, error) {
		config, err := creds.ClientTLS(pki.AnyHost)
		if err != nil {
			return Stream{}, fail.Invalid.Wrap(err)
		}
		return Access{TLS: config}.From(netip.AddrPortFrom(address, port))(ctx)
	}
}

// Access says how to reach the members of an etcd, which may be a stock one.
type Access struct {
	// TLS is nil for a plain connection.
	TLS *tls.Config
	// Cluster, if set, is the only one whose members Follower picks.
	Cluster api.ID
}

// From streams from one member's client port.
func (a Access) From(member netip.AddrPort) Source {
	return func(ctx context.Context) (Stream, error) {
		conn, err := a.dial(member)
		if err != nil {
			return Stream{}, err
		}
		r := &memberStream{member: member, conn: conn}
		if r.stream, err = pb.NewMaintenanceClient(conn).Snapshot(ctx, &pb.SnapshotRequest{}); err == nil {
			err = r.stream.RecvMsg(&r.last)
		}
		if err != nil {
			_ = conn.Close()
			return Stream{}, fmt.Errorf(`the member at %s gives no snapshot (%s); see "etcdpivot status"`, member, status.Convert(err).Message())
		}
		stream := Stream{ReadCloser: r, Size: int64(len(r.last.Blob)) + int64(r.last.RemainingBytes) + sha256.Size}
		if header, _ := r.stream.Header(); len(header[LabelHeader]) > 0 {
			err = json.Unmarshal([]byte(header[LabelHeader][0]), &stream.Label)
		}
		return stream, err
	}
}

// dial uses gRPC directly, because etcd's client hides the snapshot's size and waits forever for a closed port.
func (a Access) dial(member netip.AddrPort) (*grpc.ClientConn, error) {
	security := insecure.NewCredentials()
	if a.TLS != nil {
		security = credentials.NewTLS(a.TLS)
	}
	return grpc.NewClient("passthrough:///"+member.String(),
		grpc.WithTransportCredentials(security), grpc.WithNoProxy(),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 15 * time.Second, Timeout: 15 * time.Second}),
		grpc.WithInitialWindowSize(window), grpc.WithInitialConnWindowSize(window),
	)
}

type memberStream struct {
	member netip.AddrPort
	conn   *grpc.ClientConn
	stream pb.Maintenance_SnapshotClient
	last   pb.SnapshotResponse
}

func (m *memberStream) Read(p []byte) (int, error) {
	for len(m.last.Blob) == 0 {
		if err := m.stream.RecvMsg(&m.last); err == io.EOF { //nolint:errorlint // gRPC ends a stream with the bare value.
			return 0, io.EOF
		} else if err != nil {
			return 0, fmt.Errorf("the member at %s broke off (%s); try again", m.member, status.Convert(err).Message())
		}
	}
	n := copy(p, m.last.Blob)
	m.last.Blob = m.last.Blob[n:]
	return n, nil
}

func (m *memberStream) Close() error { return m.conn.Close() }

// Label is what a member says of the snapshot that it is about to send. It is zero for stock etcd.
type Label struct {
	Origin state.Origin `json:"origin"`
	// Tip is one that the snapshot has reached.
	Tip state.Tip `json:"tip"`
}

// LabelHeader is the gRPC header in which a member sends its snapshot's Label.
const LabelHeader = "etcdpivot-label-bin"

// probeTimeout is how long to wait for a follower before falling back on the leader.
const probeTimeout = 10 * time.Second

// Follower picks the member to take a snapshot from: the first follower that serves, or else the leader.
func (a Access) Follower(ctx context.Context, members []netip.AddrPort) (netip.AddrPort, error) {
	type answer struct {
		member netip.AddrPort
		leads  bool
		err    error
	}
	var asking sync.WaitGroup
	defer asking.Wait()
	probes, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	answers := make(chan answer, len(members))
	for _, member := range members {
		asking.Go(func() {
			leads, err := a.probe(probes, member)
			answers <- answer{member, leads, err}
		})
	}
	var leader netip.AddrPort
	var failures []string
	for range members {
		switch got := <-answers; {
		case got.err != nil:
			failures = append(failures, fmt.Sprintf("%s: %s", got.member, status.Convert(got.err).Message()))
		case got.leads:
			leader = got.member
		default:
			return got.member, nil
		}
	}
	if !leader.IsValid() {
		return leader, store.CauseOf(ctx, fmt.Errorf("no member serves (%s)", strings.Join(failures, "; ")))
	}
	return leader, nil
}

func (a Access) probe(ctx context.Context, member netip.AddrPort) (leads bool, err error) {
	conn, err := a.dial(member)
	if err != nil {
		return false, err
	}
	defer conn.Close()
	// After a linearizable read the member has every acknowledged write. A partitioned member would give stale data.
	if _, err := pb.NewKVClient(conn).Range(ctx, &pb.RangeRequest{Key: []byte(state.ProbeKey), CountOnly: true}); err != nil {
		return false, err
	}
	s, err := pb.NewMaintenanceClient(conn).Status(ctx, &pb.StatusRequest{})
	if err != nil {
		return false, err
	}
	// Two clusters may share a root and a name, and an address may have passed from one to the other.
	if found := api.ID(s.GetHeader().GetClusterId()); a.Cluster != 0 && found != a.Cluster {
		return false, fmt.Errorf("it is a member of cluster %s, not of %s", found, a.Cluster)
	}
	return s.GetLeader() == s.GetHeader().GetMemberId(), nil
}
