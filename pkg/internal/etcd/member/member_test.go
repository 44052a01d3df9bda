package member

import (
	"context"
	"net"
	"net/netip"
	"path/filepath"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.uber.org/goleak"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// ownHost has a loopback address that no other program dials from or listens on, so a port that it closes stays free.
func ownHost(t *testing.T) process.Host {
	t.Helper()
	host := process.Host{Name: "cp-1", Address: netip.AddrFrom4([4]byte{127, 23, 79, 1})}
	for _, port := range []*uint16{&host.Ports.Client, &host.Ports.Peer} {
		l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: host.Address.AsSlice()})
		check(t, err)
		defer l.Close()
		*port = netip.MustParseAddrPort(l.Addr().String()).Port()
	}
	root, err := pki.NewRoot("test")
	check(t, err)
	issuer, err := root.Issue(pki.Issuer("test", host.Name, 1), nil)
	check(t, err)
	leaf, err := issuer.Issue(pki.Host(host.Name, host.Address, time.Hour), nil)
	check(t, err)
	dir := t.TempDir()
	files := func(name string) pki.Files {
		return pki.Files{Cert: filepath.Join(dir, name+".crt"), Key: filepath.Join(dir, name+".key")}
	}
	check(t, files("ca").Save(root))
	check(t, files("host").Save(leaf))
	host.Credentials = pki.Credentials{Cluster: "test", CA: files("ca").Cert, Own: files("host")}
	return host
}

// startMember founds a cluster of one in this process, and returns once it serves.
func startMember(t *testing.T) *member {
	t.Helper()
	host := ownHost(t)
	launch := process.Launch{Dir: datadir.Dir{Data: t.TempDir()}, Settings: state.Settings{Quota: api.GiB}, FoundingToken: t.Name()}
	var err error
	host.Policy.Cluster.ID, launch.Member, err = FoundingIDs(host, launch.FoundingToken)
	check(t, err)
	ended, exit := context.WithCancelCause(context.Background())
	c := &child{exit: exit}
	check(t, c.listen(t.Context(), host))
	check(t, c.start(t.Context(), launch))
	m := c.running.Load()
	t.Cleanup(func() {
		check(t, m.stop(context.Background(), rpc.None{}))
		<-ended.Done()
		<-m.etcd.StopNotify()
		_ = c.peer.listener.Close()
	})
	m.awaitServing(t)
	return m
}

// awaitServing has a limit only to end a test that hangs.
func (m *member) awaitServing(t *testing.T) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	for !m.state().Serving {
		if !wake.Sleep(ctx, 10*time.Millisecond) {
			t.Fatal("the member does not serve")
		}
	}
}

func (m *member) accepts() bool {
	conn, err := net.Dial("tcp", netip.AddrPortFrom(m.host.Address, m.host.Ports.Client).String())
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

func TestADrainWhoseCallerDiesReleasesItself(t *testing.T) {
	t.Parallel()
	m := startMember(t)
	caller, die := context.WithCancel(t.Context())
	began := time.Now()
	check(t, m.drain(caller, rpc.None{}))
	die()
	// A stalled machine can only make it later, so both checks are of being too early.
	if m.accepts() && time.Since(began) < drainTTL {
		t.Fatal("the port is open after the drain")
	}
	if m.awaitServing(t); time.Since(began) < drainTTL {
		t.Errorf("it serves again after %s, while a step may still rely on the drain", time.Since(began))
	}
	if !m.accepts() {
		t.Error("the port has not opened again")
	}
}

func TestACompactionAfterADefragmentationCallsForAnotherUnderTheAlarm(t *testing.T) {
	t.Parallel()
	m := startMember(t)
	put, err := m.etcd.Put(t.Context(), &pb.PutRequest{Key: []byte("a")})
	check(t, err)
	_, err = m.etcd.Alarm(t.Context(), &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, MemberID: uint64(m.etcd.MemberID()), Alarm: pb.AlarmType_NOSPACE})
	check(t, err)
	for m.defragment(t.Context(), 0) != nil {
		time.Sleep(10 * time.Millisecond)
	}
	for m.defragState().Running {
		time.Sleep(10 * time.Millisecond)
	}
	if !m.defragState().DoneUnderAlarm {
		t.Fatal("the defragmentation does not count")
	}
	_, err = m.etcd.Compact(t.Context(), &pb.CompactionRequest{Revision: put.Header.Revision, Physical: true})
	check(t, err)
	for m.spaceReport().Store.Compacted == 0 {
		m.prover.prove(t.Context())
	}
	if m.defragState().DoneUnderAlarm {
		t.Error("it counts for a compaction that came after it")
	}
}

func TestPagesFreedDuringAReadCountAsFreeWithoutAnotherWrite(t *testing.T) {
	t.Parallel()
	const history = 8 * api.MiB
	m := startMember(t)
	for range history / api.MiB {
		_, err := m.etcd.Put(t.Context(), &pb.PutRequest{Key: []byte("a"), Value: make([]byte, api.MiB)})
		check(t, err)
	}
	deleted, err := m.etcd.DeleteRange(t.Context(), &pb.DeleteRangeRequest{Key: []byte("a")})
	check(t, err)
	reading := m.etcd.Backend().Snapshot()
	_, err = m.etcd.Compact(t.Context(), &pb.CompactionRequest{Revision: deleted.Header.Revision, Physical: true})
	check(t, err)
	for store := (state.Store{}); store.Compacted == 0 || store.Compacting; store = m.spaceReport().Store {
		m.prover.prove(t.Context())
	}
	during := m.spaceReport().InUse
	check(t, reading.Close())
	if during < history {
		t.Fatalf("the read does not hold the pages: %s is in use", during)
	}
	// The limit only ends a test that hangs.
	for limit := time.Now().Add(time.Minute); m.spaceReport().InUse > api.MiB; m.prover.prove(t.Context()) {
		if time.Now().After(limit) {
			t.Fatalf("%s still counts as in use", m.spaceReport().InUse)
		}
	}
}
