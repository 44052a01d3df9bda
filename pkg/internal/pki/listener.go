package pki

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/audit"
)

const handshakeTimeout = 10 * time.Second

// Policy says who may connect to a port.
type Policy struct {
	// Port names it in the audit trail.
	Port string
	Credentials
	Roles []Role
	// Protocols are the ALPN names offered, the preferred first.
	Protocols []string
	Check     Check
	TLS       func() api.TLS
	// StockPeers, if set, returns the addresses whose certificates from the root are let in whatever their role.
	StockPeers func() []netip.Addr
	// Spares, if set, reports whether an open connection may outlast a revocation.
	Spares func(*Peer) bool
	// Seen, if set, is called when a connection has been let in, and again when it has ended.
	Seen func(*Peer)
}

func (p Policy) admits(peer *Peer) error {
	// Stock etcd demands the same of its peers: a certificate for the member's address. kube-apiserver's has none.
	stockPeer := peer.Identity.Host == "" && p.StockPeers != nil &&
		slices.ContainsFunc(p.StockPeers(), func(addr netip.Addr) bool { return peer.leaf.VerifyHostname(addr.String()) == nil })
	if !stockPeer && !slices.Contains(p.Roles, peer.Identity.Role) {
		return fmt.Errorf("a %s certificate does not open this port", peer.Identity.Role)
	}
	return p.Check(peer.Identity)
}

// Listener accepts only connections whose mutual TLS handshake has passed its policy,
// and keeps track of them so that a revocation can end them.
type Listener struct {
	net.Listener
	policy   Policy
	tls      *tls.Config
	identify identifier
	ready    chan *tls.Conn
	closed   context.Context
	stop     context.CancelFunc

	mu    sync.Mutex
	conns map[*trackedConn]bool
}

// Peer is the other end of an open connection. It is also that connection's RemoteAddr, which is
// how a gRPC handler finds it without a lookup.
type Peer struct {
	net.Addr
	Identity Identity
	From     netip.Addr
	Protocol string

	conn net.Conn
	leaf *x509.Certificate
	// proven is set after the handshake. crypto/tls has the certificate checked before the client shows that it has the key.
	proven bool
}

// Close cuts the connection, without waiting for the other end to read anything.
func (p *Peer) Close() error { return p.conn.Close() }

// Caller describes it for the audit trail.
func (p *Peer) Caller() audit.Caller {
	switch {
	case p.proven:
		return audit.Caller{Who: p.Identity.String(), From: p.String()}
	case p.Identity.Role != 0:
		return audit.Caller{Who: "a caller that claims to be " + p.Identity.String(), From: p.String()}
	case p.leaf != nil:
		return audit.Caller{Who: "a stranger that claims to be " + p.leaf.Subject.CommonName, From: p.String()}
	}
	return audit.Caller{Who: "a stranger", From: p.String()}
}

type peerKey struct{}

// WithPeer is the ConnContext of an HTTP server that serves a Listener's connections.
func WithPeer(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, peerKey{}, conn.RemoteAddr())
}

// PeerOf returns who has made a request to such a server.
func PeerOf(ctx context.Context) *Peer { return ctx.Value(peerKey{}).(*Peer) }

// Listen wraps raw in a Listener. It closes raw if it fails.
func Listen(raw net.Listener, policy Policy) (*Listener, error) {
	cfg, identify, err := policy.base()
	if err != nil {
		return nil, errors.Join(err, raw.Close())
	}
	l := &Listener{Listener: raw, policy: policy, tls: cfg, identify: identify, ready: make(chan *tls.Conn), conns: map[*trackedConn]bool{}}
	l.closed, l.stop = context.WithCancel(context.Background())
	// crypto/tls would verify against fixed roots, and refuse a certificate with limits. VerifyConnection verifies instead.
	cfg.ClientAuth, cfg.NextProtos, cfg.SessionTicketsDisabled = tls.RequireAnyClientCert, policy.Protocols, true
	// The series starts at 0, or Prometheus would miss the first refusals.
	refusedCertificates().WithLabelValues(policy.Port)
	go l.acceptLoop()
	return l, nil
}

func (l *Listener) acceptLoop() {
	var handshakes sync.WaitGroup
	defer l.stop()
	defer handshakes.Wait()
	for {
		raw, err := l.Listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			// Most likely the process is out of file descriptors. That is temporary, so keep the port open.
			klog.ErrorS(err, "Cannot accept a connection", "port", l.Addr())
			time.Sleep(100 * time.Millisecond)
		default:
			from, _ := netip.ParseAddrPort(raw.RemoteAddr().String())
			handshakes.Go(func() {
				l.handshake(&trackedConn{Conn: raw, owner: l, peer: &Peer{Addr: raw.RemoteAddr(), From: from.Addr(), conn: raw}})
			})
		}
	}
}

func (l *Listener) handshake(raw *trackedConn) {
	ctx, cancel := context.WithTimeout(l.closed, handshakeTimeout)
	defer cancel()
	cfg, policy, peer := l.tls.Clone(), l.policy.TLS(), raw.peer
	cfg.MinVersion, cfg.CipherSuites = policy.Version(), policy.Suites()
	cfg.VerifyConnection = func(state tls.ConnectionState) (err error) {
		peer.leaf, peer.Protocol = state.PeerCertificates[0], state.NegotiatedProtocol
		if peer.Identity, err = l.identify(state.PeerCertificates, x509.ExtKeyUsageClientAuth); err != nil {
			return err
		}
		return l.policy.admits(peer)
	}
	conn := tls.Server(raw, cfg)
	err := conn.HandshakeContext(ctx)
	if peer.proven = err == nil; peer.proven {
		err = l.track(raw)
	}
	if _, network := errors.AsType[*net.OpError](err); err == nil {
		l.seen(peer)
		select {
		case l.ready <- conn:
			return
		case <-l.closed.Done():
		}
	} else if network || errors.Is(err, io.EOF) || ctx.Err() != nil {
		klog.V(1).InfoS("A client gave up its handshake", "port", l.Addr(), "from", peer, "reason", err)
	} else {
		peer.Caller().Refusal("connect to the "+l.policy.Port+" port", err)
		// A port scanner presents no certificate, and is not worth an alert.
		if peer.leaf != nil {
			refusedCertificates().WithLabelValues(l.policy.Port).Inc()
		}
	}
	_ = raw.Close()
}

func (l *Listener) seen(peer *Peer) {
	if l.policy.Seen != nil {
		l.policy.Seen(peer)
	}
}

// track checks the policy once more under the lock, so that no connection slips past CutRevoked.
func (l *Listener) track(raw *trackedConn) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	err := l.policy.admits(raw.peer)
	if err == nil {
		l.conns[raw] = true
	}
	return err
}

// Accept returns a *tls.Conn whose handshake is complete.
func (l *Listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.ready:
		return conn, nil
	case <-l.closed.Done():
		return nil, net.ErrClosed
	}
}

// Refuse stops accepting new connections. Accept still returns those whose handshake is under way.
func (l *Listener) Refuse() { _ = l.Listener.Close() }

// Close closes the port. Connections that were accepted stay open.
func (l *Listener) Close() error {
	l.Refuse()
	l.stop()
	return nil
}

// Peers lists who is connected.
func (l *Listener) Peers() (peers []*Peer) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for conn := range l.conns {
		peers = append(peers, conn.peer)
	}
	return peers
}

// CutRevoked ends the connections that the policy no longer allows.
func (l *Listener) CutRevoked() {
	l.cut(func(p *Peer) bool {
		err := l.policy.admits(p)
		if err != nil && l.policy.Spares != nil && l.policy.Spares(p) {
			return false
		}
		if err != nil {
			p.Caller().Refusal("stay connected to the "+l.policy.Port+" port", err)
		}
		return err != nil
	})
}

// CutAll ends every accepted connection.
func (l *Listener) CutAll() { l.cut(func(*Peer) bool { return true }) }

func (l *Listener) cut(match func(*Peer) bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for conn := range l.conns {
		if match(conn.peer) {
			_ = conn.Conn.Close()
			delete(l.conns, conn)
			l.seen(conn.peer)
		}
	}
}

type trackedConn struct {
	net.Conn
	owner *Listener
	peer  *Peer
}

func (c *trackedConn) RemoteAddr() net.Addr { return c.peer }

func (c *trackedConn) Close() error {
	c.owner.mu.Lock()
	tracked := c.owner.conns[c]
	delete(c.owner.conns, c)
	c.owner.mu.Unlock()
	if tracked {
		c.owner.seen(c.peer)
	}
	return c.Conn.Close()
}

// refusedCertificates registers on first use, which keeps it out of programs that open no port.
// Only the member's process serves the default registry, so a scrape shows the client and peer ports.
var refusedCertificates = sync.OnceValue(func() *prometheus.CounterVec {
	return promauto.NewCounterVec(prometheus.CounterOpts{
		Name: "etcdpivot_refused_certificates_total", Help: "Handshakes in which a certificate was presented and refused, by port.",
	}, []string{"port"})
})
