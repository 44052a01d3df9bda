package member

import (
	"bufio"
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"sync"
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
)

// clientPort is one opening of etcd's client port. It cannot be opened again after drain.
type clientPort struct {
	listener *pki.Listener
	grpc     *grpc.Server
	http     *http.Server
	// arrived is closed once every accepted connection is with one of the servers.
	arrived    chan struct{}
	endStreams context.CancelFunc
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
	draining, endStreams := context.WithCancel(context.Background())
	gate := gate{hold: &m.hold, draining: draining, streams: &m.streams}
	p := &clientPort{listener: l, arrived: make(chan struct{}), endStreams: endStreams}
	p.grpc = v3rpc.Server(m.etcd, nil, nil,
		grpc.UnaryInterceptor(gate.unary), grpc.StreamInterceptor(gate.stream),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: embed.DefaultGRPCKeepAliveMinTime, PermitWithoutStream: true}),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: embed.DefaultGRPCKeepAliveInterval, Timeout: embed.DefaultGRPCKeepAliveTimeout}),
	)
	mux := http.NewServeMux()
	etcdhttp.HandleVersion(mux, m.etcd)
	etcdhttp.HandleHealth(m.etcd.Logger(), mux, m.etcd)
	etcdhttp.HandleMetrics(mux)
	wire.Probe.Handle(mux, m.standing)
	p.http = &http.Server{Handler: mux, ErrorLog: httpLog(), ReadTimeout: prefaceTimeout, IdleTimeout: time.Minute}

	toGRPC, toHTTP := newConnQueue(l.Addr()), newConnQueue(l.Addr())
	go func() { _ = p.grpc.Serve(toGRPC) }()
	go func() { _ = p.http.Serve(toHTTP) }()
	go p.dispatch(toGRPC, toHTTP)
	return p, nil
}

func (p *clientPort) dispatch(toGRPC, toHTTP *connQueue) {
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
				toGRPC.push(greeted)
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
	stopped := make(chan struct{})
	go func() {
		p.grpc.GracefulStop()
		close(stopped)
	}()
	p.endStreams()
	select {
	case <-stopped:
	case <-time.After(drainLimit):
	}
	_ = p.listener.Close()
	p.listener.CutAll()
	_ = p.http.Close()
	go p.grpc.Stop()
}
