package pki

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"k8s.io/klog/v2"
)

const handshakeTimeout = 10 * time.Second

// Policy says who may connect to a port.
type Policy struct {
	Credentials
	Roles []Role
	// Protocols are the ALPN names offered, the preferred first.
	Protocols []string
	Check     Check
	// StockPeers, if set, returns the addresses whose certificates from the root are let in whatever their role.
	StockPeers func() []netip.Addr
}

// admits checks the identity that was read from a chain with that leaf.
func (p Policy) admits(id Identity, leaf *x509.Certificate) error {
	// Stock etcd demands the same of its peers: a certificate for the member's address. kube-apiserver's has none.
	stockPeer := id.Host == "" && p.StockPeers != nil &&
		slices.ContainsFunc(p.StockPeers(), func(addr netip.Addr) bool { return leaf.VerifyHostname(addr.String()) == nil })
	if !stockPeer && !slices.Contains(p.Roles, id.Role) {
		return fmt.Errorf("a %s certificate does not open this port", id.Role)
	}
	return p.Check(id)
}

// Listener accepts only connections whose mutual TLS handshake has passed its policy,
// and keeps track of them so that a revocation can end them.
type Listener struct {
	net.Listener
	policy Policy
	tls    *tls.Config
	ready  chan *tls.Conn
	closed context.Context
	stop   context.CancelFunc

	mu    sync.Mutex
	conns map[*trackedConn]Peer
}

// Peer is the other end of an open connection.
type Peer struct {
	Identity
	// Name is the certificate's common name. A host's issuer can write any name there, so it proves nothing.
	Name     string
	From     netip.Addr
	Protocol string

	leaf *x509.Certificate
}

// Listen wraps raw in a Listener. It closes raw if it fails.
func Listen(raw net.Listener, policy Policy) (*Listener, error) {
	cfg, _, err := policy.base()
	if err != nil {
		return nil, errors.Join(err, raw.Close())
	}
	l := &Listener{Listener: raw, policy: policy, tls: cfg, ready: make(chan *tls.Conn), conns: map[*trackedConn]Peer{}}
	l.closed, l.stop = context.WithCancel(context.Background())
	cfg.ClientAuth, cfg.NextProtos = tls.RequireAndVerifyClientCert, policy.Protocols
	cfg.VerifyConnection = func(state tls.ConnectionState) error {
		_, err := l.Identify(state)
		return err
	}
	go l.acceptLoop()
	return l, nil
}

// Identify returns who is at the other end, if the policy lets them in.
func (l *Listener) Identify(state tls.ConnectionState) (Identity, error) {
	if len(state.VerifiedChains) == 0 {
		return Identity{}, errors.New("no verified certificate")
	}
	id, err := Identify(state.VerifiedChains[0], l.policy.Cluster)
	if err != nil {
		return id, err
	}
	return id, l.policy.admits(id, state.VerifiedChains[0][0])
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
			handshakes.Go(func() { l.handshake(&trackedConn{Conn: raw, owner: l}) })
		}
	}
}

func (l *Listener) handshake(raw *trackedConn) {
	ctx, cancel := context.WithTimeout(l.closed, handshakeTimeout)
	defer cancel()
	conn := tls.Server(raw, l.tls)
	err := conn.HandshakeContext(ctx)
	if err == nil {
		err = l.track(raw, conn.ConnectionState())
	}
	if err == nil {
		select {
		case l.ready <- conn:
			return
		case <-l.closed.Done():
		}
	} else if !errors.Is(err, io.EOF) {
		klog.V(1).InfoS("Refused a connection", "port", l.Addr(), "from", raw.RemoteAddr(), "reason", err)
	}
	_ = raw.Close()
}

// track checks the policy once more under the lock, so that no connection slips past CutRevoked.
func (l *Listener) track(raw *trackedConn, state tls.ConnectionState) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	id, err := l.Identify(state)
	if err == nil {
		from, _ := netip.ParseAddrPort(raw.RemoteAddr().String())
		l.conns[raw] = Peer{id, state.PeerCertificates[0].Subject.CommonName, from.Addr(), state.NegotiatedProtocol, state.PeerCertificates[0]}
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
func (l *Listener) Peers() []Peer {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Values(l.conns))
}

// CutRevoked ends the connections that the policy no longer allows.
func (l *Listener) CutRevoked() {
	l.cut(func(p Peer) bool { return l.policy.admits(p.Identity, p.leaf) != nil })
}

// CutAll ends every accepted connection.
func (l *Listener) CutAll() { l.cut(func(Peer) bool { return true }) }

func (l *Listener) cut(match func(Peer) bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for conn, peer := range l.conns {
		if match(peer) {
			_ = conn.Conn.Close()
			delete(l.conns, conn)
		}
	}
}

type trackedConn struct {
	net.Conn
	owner *Listener
}

func (c *trackedConn) Close() error {
	c.owner.mu.Lock()
	delete(c.owner.conns, c)
	c.owner.mu.Unlock()
	return c.Conn.Close()
}
