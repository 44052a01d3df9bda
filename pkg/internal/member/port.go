package member

import (
	"bufio"
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/etcdhttp"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3rpc"
	"golang.org/x/net/http2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"

	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/wire"
)

const (
	// arrivalGrace lets a client that is connecting get far enough to be sent on without a back-off.
	arrivalGrace = 200 * time.Millisecond
	// drainLimit is when a client that stops reading is cut off.
	drainLimit     = 5 * time.Second
	prefaceTimeout = 10 * time.Second
	// kube-apiserver keeps over a hundred connections. Sent away at once, their handshakes would stall its requests.
	waves, waveGap = 4, 80 * time.Millisecond
)

// clientPort is one opening of etcd's client port. It cannot be opened again after drain.
type clientPort struct {
	listener *pki.Listener
	waves    [waves]*wave
	clients  atomic.Uint32
	http     *http.Server
	// arrived is closed once every accepted connection is with one of the servers.
	arrived chan struct{}
}

// wave is a share of the connections, which a drain sends away together.
type wave struct {
	server     *grpc.Server
	conns      *connQueue
	endStreams context.CancelFunc
}

func (m *member) newWave(addr net.Addr) *wave {
	draining, endStreams := context.WithCancel(context.Background())
	gate := gate{hold: &m.hold, draining: draining, streams: &m.streams}
	w := &wave{conns: newConnQueue(addr), endStreams: endStreams}
	w.server = v3rpc.Server(m.etcd, nil, nil,
		grpc.UnaryInterceptor(gate.unary), grpc.StreamInterceptor(gate.stream),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: embed.DefaultGRPCKeepAliveMinTime, PermitWithoutStream: true}),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: embed.DefaultGRPCKeepAliveInterval, Timeout: embed.DefaultGRPCKeepAliveTimeout}),
	)
	go func() { _ = w.server.Serve(w.conns) }()
	return w
}

func (m *member) openClientPort() (*clientPort, error) {
	raw, err := listenTCP(m.host.Address, m.host.Ports.Client, "client")
	if err != nil {
		return nil, err
	}
	// gRPC offers h2 alone, and every HTTP client offers HTTP/1.1, so this order tells them apart.
	// Mounting gRPC under net/http instead would rule out a graceful stop.
	l, err := pki.Listen(raw, pki.Policy{
		Credentials: m.host.Credentials, Editions: m.editions, Protocols: []string{"http/1.1", "h2"},
		Roles: []pki.Role{pki.RoleClient, pki.RoleHost, pki.RoleAdmin},
	})
	if err != nil {
		return nil, err
	}
	p := &clientPort{listener: l, arrived: make(chan struct{})}
	for i := range p.waves {
		p.waves[i] = m.newWave(l.Addr())
	}
	mux := http.NewServeMux()
	etcdhttp.HandleVersion(mux, m.etcd)
	etcdhttp.HandleHealth(m.etcd.Logger(), mux, m.etcd)
	etcdhttp.HandleMetrics(mux)
	wire.Probe.Handle(mux, m.standing)
	p.http = &http.Server{Handler: mux, ErrorLog: httpLog(), ReadTimeout: prefaceTimeout, IdleTimeout: time.Minute}

	toHTTP := newConnQueue(l.Addr())
	go func() { _ = p.http.Serve(toHTTP) }()
	go p.dispatch(toHTTP)
	return p, nil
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
				p.waves[p.clients.Add(1)%waves].conns.push(greeted)
			} else {
				_ = conn.Close()
			}
		})
	}
}

// awaitPreface keeps a connection from gRPC until the client has said all that gRPC waits for.
// One silent connection would otherwise block the graceful stop, and every other client's GOAWAY.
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

// drain sends every client elsewhere: GOAWAY, calls in flight finish, watches resume on another member.
func (p *clientPort) drain() {
	p.listener.Refuse()
	select {
	case <-p.arrived:
	case <-time.After(arrivalGrace):
	}
	var stopping sync.WaitGroup
	for i, w := range p.waves {
		if i > 0 && p.clients.Load() > 4*waves {
			time.Sleep(waveGap)
		}
		stopping.Go(w.server.GracefulStop)
		w.endStreams()
	}
	stopped := make(chan struct{})
	go func() {
		stopping.Wait()
		close(stopped)
	}()
	select {
	case <-stopped:
	case <-time.After(drainLimit):
	}
	_ = p.listener.Close()
	p.listener.CutAll()
	_ = p.http.Close()
	for _, w := range p.waves {
		go w.server.Stop()
	}
}
