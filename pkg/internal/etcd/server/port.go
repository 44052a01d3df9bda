package server

import (
	"bufio"
	"context"
	"crypto/tls"
	"math"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/etcdhttp"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3rpc"
	"golang.org/x/net/http2"
	"golang.org/x/net/netutil"
	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/limits"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

const (
	// arrivalGrace lets a connecting client finish its handshake, so that it gets a GOAWAY and does not back off.
	arrivalGrace = 200 * time.Millisecond
	// drainLimit is when a client that stops reading is cut off.
	drainLimit = 5 * time.Second
	// relayGrace is how long other calls get to finish when a relayed call keeps the servers from stopping.
	relayGrace     = 500 * time.Millisecond
	prefaceTimeout = 10 * time.Second
	// reservedFiles is how many file descriptors stock etcd keeps from clients, for its log, its database and its peers.
	reservedFiles = 150
	// streamWorkers spare each call the growing of a new stack. kube-apiserver's watches keep about half of them.
	streamWorkers = 64
)

// clientPort is etcd's open client port. It cannot be reopened after drain: the member creates a new one.
type clientPort struct {
	listener *pki.Listener
	clients  *clients
	http     *http.Server
	opened   time.Time
	// unbound says which extra addresses it could not listen on.
	unbound []string
	// arrived is closed once every accepted connection is with one of the servers.
	arrived chan struct{}
}

func (m *member) newGRPCServer(draining context.Context) *grpc.Server {
	gate := gate{m, draining}
	return v3rpc.Server(m.etcd, nil, gate.settling,
		grpc.UnaryInterceptor(gate.unary), grpc.StreamInterceptor(gate.stream), grpc.NumStreamWorkers(streamWorkers),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: embed.DefaultGRPCKeepAliveMinTime, PermitWithoutStream: true}),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: embed.DefaultGRPCKeepAliveInterval, Timeout: embed.DefaultGRPCKeepAliveTimeout}),
	)
}

func (m *member) openClientPort() (*clientPort, error) {
	raw, unbound, err := listenForClients(clientAddresses(m.host, m.settings))
	if err != nil {
		return nil, err
	}
	// gRPC offers h2 alone, and every HTTP client offers HTTP/1.1, so this order tells them apart.
	// Mounting gRPC under net/http instead would rule out a graceful stop.
	l, err := pki.Listen(limitClients(raw), pki.Policy{
		Port: "client", TLS: m.tlsPolicy, Seen: m.notePeer, Credentials: m.host.Credentials, Check: m.check, Protocols: []string{"http/1.1", "h2"},
		Roles: []pki.Role{pki.RoleClient, pki.RoleHost, pki.RoleAdmin},
	})
	if err != nil {
		return nil, err
	}
	p := &clientPort{listener: l, unbound: unbound, opened: time.Now(), arrived: make(chan struct{})}
	p.clients = &clients{newServer: m.newGRPCServer, hasGateway: m.gateways.at, groups: map[netip.Addr]*group{}}
	mux := http.NewServeMux()
	etcdhttp.HandleVersion(mux, m.etcd)
	etcdhttp.HandleHealth(m.etcd.Logger(), mux, m.etcd)
	etcdhttp.HandleMetrics(mux)
	agentapi.Probe.Handle(mux, m.probeReply)
	agentapi.Shed.Accept(mux, func(ctx context.Context, _ rpc.None) error {
		p.clients.shed(pki.PeerOf(ctx).From)
		return nil
	})
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		peer := pki.PeerOf(r.Context())
		if peer.Identity.Leaf.Limits.Any() && r.URL.Path != "/version" && r.URL.Path != etcdhttp.PathHealth {
			peer.Caller().Refusal(r.URL.Path, limits.ErrNoRule)
			http.Error(w, limits.ErrNoRule.Error(), http.StatusForbidden)
			return
		}
		if r.URL.Path == string(agentapi.Probe) {
			m.gateways.note(state.Gateway{Host: peer.Identity.Host, Address: peer.From, Release: agentapi.ReleaseOf(r)})
		}
		mux.ServeHTTP(w, r)
	})
	p.http = &http.Server{Handler: handler, ConnContext: pki.WithPeer, ErrorLog: httpLog(), ReadTimeout: prefaceTimeout, IdleTimeout: time.Minute}

	toHTTP := newConnQueue(l.Addr())
	go func() { _ = p.http.Serve(toHTTP) }()
	go p.dispatch(toHTTP)
	return p, nil
}

func limitClients(l net.Listener) net.Listener {
	var files syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files); err != nil {
		return l
	}
	limit := int(min(files.Cur, math.MaxInt32))
	return netutil.LimitListener(l, max(limit-reservedFiles, limit/4))
}

// usesEtcd leaves out the probes of gateways, and the hosts' own snapshots.
func usesEtcd(peer *pki.Peer) bool {
	return peer.Protocol == "h2" && peer.Identity.Role != pki.RoleHost
}

// notePeer is called when a connection to the client port begins and when it ends.
func (m *member) notePeer(peer *pki.Peer) {
	m.sightings.note(peer)
	m.served.note(peer)
	m.noteUse(peer)
}

// clientPeers lists who is connected to the client port.
func (m *member) clientPeers() []*pki.Peer {
	if port := m.openPort(); port != nil {
		return port.listener.Peers()
	}
	return nil
}

func (p *clientPort) consumers() (consumers []state.Consumer) {
	for _, peer := range p.listener.Peers() {
		if id := peer.Identity; usesEtcd(peer) {
			consumers = append(consumers, state.Consumer{Name: id.Leaf.Name, Issuer: id.Host, From: peer.From})
		}
	}
	return consumers
}

func (p *clientPort) dispatch(toHTTP *connQueue) {
	var arriving sync.WaitGroup
	defer close(p.arrived)
	defer arriving.Wait()
	for {
		conn, err := p.listener.Accept()
		if err != nil {
			return
		}
		arriving.Go(func() {
			if tlsConn, ok := conn.(*tls.Conn); ok && tlsConn.ConnectionState().NegotiatedProtocol != "h2" {
				toHTTP.push(conn)
			} else if greeted, err := awaitPreface(conn); err == nil {
				p.clients.serve(greeted)
			} else {
				_ = conn.Close()
			}
		})
	}
}

// awaitPreface withholds a connection from gRPC until the client has sent the HTTP/2 preface and its first frame. One
// silent connection would otherwise block the graceful stop, and every other client's GOAWAY.
func awaitPreface(conn net.Conn) (net.Conn, error) {
	const frameHeader = 9
	r := bufio.NewReaderSize(conn, 1024)
	if err := conn.SetReadDeadline(time.Now().Add(prefaceTimeout)); err != nil {
		return nil, err
	}
	head, err := r.Peek(len(http2.ClientPreface) + frameHeader)
	if err != nil {
		return nil, err
	}
	length := head[len(http2.ClientPreface):]
	if _, err := r.Peek(len(head) + int(length[0])<<16 + int(length[1])<<8 + int(length[2])); err != nil {
		return nil, err
	}
	return peekedConn{conn, r}, conn.SetReadDeadline(time.Time{})
}

type peekedConn struct {
	net.Conn
	r *bufio.Reader
}

func (c peekedConn) Read(p []byte) (int, error) { return c.r.Read(p) }

// drain sends every client elsewhere: it sends GOAWAY, lets calls in flight finish, and ends watches so that they resume on
// another member. A relayed call may have asked for the drain, so it keeps its connection until it has its reply.
// The channel is closed once the last client has gone.
func (p *clientPort) drain(relaying *atomic.Int32) <-chan struct{} {
	p.listener.Refuse()
	select {
	case <-p.arrived:
	case <-time.After(arrivalGrace):
	}
	stopped := p.clients.close()
	await := func(limit time.Duration) {
		select {
		case <-stopped:
		case <-time.After(limit):
		}
	}
	finish := func(limit time.Duration) {
		await(limit)
		_ = p.listener.Close()
		p.listener.CutAll()
		_ = p.http.Close()
	}
	if relaying.Load() == 0 {
		finish(drainLimit)
		return stopped
	}
	await(relayGrace)
	_ = p.http.Close()
	go func() {
		for relaying.Load() > 0 {
			time.Sleep(slowPoll)
		}
		finish(drainLimit)
	}()
	return stopped
}
