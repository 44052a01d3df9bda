package clientport

import (
	"context"
	"crypto/tls"
	"errors"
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
	"golang.org/x/net/netutil"
	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/admission"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/catchup"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/limits"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/listen"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

const (
	// arrivalGrace lets a connecting client finish its handshake, so that it gets a GOAWAY and does not back off.
	arrivalGrace = 200 * time.Millisecond
	// relayGrace is how long other calls get to finish when a relayed call keeps the servers from stopping.
	relayGrace     = 500 * time.Millisecond
	relayPoll      = 100 * time.Millisecond
	prefaceTimeout = 10 * time.Second
	// reservedFiles is how many file descriptors stock etcd keeps from clients, for its log, its database and its peers.
	reservedFiles = 150
	// streamWorkers spare each call the growing of a new stack. kube-apiserver's watches keep about half of them.
	streamWorkers = 64
)

// Port is etcd's open client port. It cannot be reopened after Drain: the member creates a new one.
type Port struct {
	listener *pki.Listener
	clients  *clients
	http     *http.Server
	opened   time.Time
	relaying *atomic.Int32
	// unbound says which extra addresses it could not listen on.
	unbound []string
	// arrived is closed once every accepted connection is with one of the servers.
	arrived chan struct{}
}

func (s *Service) newGRPCServer(draining context.Context) *grpc.Server {
	gate := gate{s, draining}
	return v3rpc.Server(s.cfg.Etcd, nil, gate.settling,
		grpc.UnaryInterceptor(gate.unary), grpc.StreamInterceptor(gate.stream), grpc.NumStreamWorkers(streamWorkers),
		grpc.ChainUnaryInterceptor(catchup.GuardStatus),
		grpc.ForceServerCodecV2(admission.NewCodec()),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: embed.DefaultGRPCKeepAliveMinTime, PermitWithoutStream: true}),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: embed.DefaultGRPCKeepAliveInterval, Timeout: embed.DefaultGRPCKeepAliveTimeout}),
	)
}

// Open begins to serve clients.
func (s *Service) Open() (*Port, error) {
	raw, unbound, err := listen.ForClients(listen.ClientAddresses(s.cfg.Host, s.cfg.Settings))
	if err != nil {
		return nil, err
	}
	tlsPolicy := func() api.TLS { return s.cfg.Member.Policy().TLS }
	// gRPC offers h2 alone, and every HTTP client offers HTTP/1.1, so this order tells them apart.
	// Mounting gRPC under net/http instead would rule out a graceful stop.
	l, err := pki.Listen(limitClients(raw), pki.Policy{
		Port: "client", TLS: tlsPolicy, Seen: s.notePeer, Credentials: s.cfg.Host.Credentials, Check: s.cfg.Member.Check, Protocols: []string{"http/1.1", "h2"},
		Roles: []pki.Role{pki.RoleClient, pki.RoleHost, pki.RoleAdmin},
	})
	if err != nil {
		return nil, err
	}
	p := &Port{listener: l, unbound: unbound, opened: time.Now(), relaying: &s.relaying, arrived: make(chan struct{})}
	p.clients = &clients{newServer: s.newGRPCServer, hasGateway: s.gateways.at, groups: map[netip.Addr]*group{}}
	mux := http.NewServeMux()
	etcdhttp.HandleVersion(mux, s.cfg.Etcd)
	etcdhttp.HandleHealth(s.cfg.Etcd.Logger(), mux, catchup.Guarded{EtcdServer: s.cfg.Etcd})
	etcdhttp.HandleMetrics(mux)
	agentapi.Probe.Handle(mux, s.cfg.Member.Probe)
	agentapi.Moved.Accept(mux, s.cfg.Member.NoteMove)
	agentapi.Shed.Accept(mux, func(ctx context.Context, _ rpc.None) error {
		return p.clients.shed(pki.PeerOf(ctx).From)
	})
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		peer := pki.PeerOf(r.Context())
		if peer.Identity.Leaf.Limits.Any() && r.URL.Path != "/version" && r.URL.Path != etcdhttp.PathHealth {
			peer.Caller().Refusal(r.URL.Path, limits.ErrNoRule)
			http.Error(w, limits.ErrNoRule.Error(), http.StatusForbidden)
			return
		}
		if r.URL.Path == string(agentapi.Probe) {
			s.gateways.note(state.Gateway{Host: peer.Identity.Host, Address: peer.From, Release: agentapi.ReleaseOf(r)})
		}
		mux.ServeHTTP(w, r)
	})
	p.http = &http.Server{Handler: handler, ConnContext: pki.WithPeer, ErrorLog: s.cfg.ErrorLog, ReadTimeout: prefaceTimeout, IdleTimeout: time.Minute}

	toHTTP := listen.NewQueue(l.Addr())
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
func (s *Service) notePeer(peer *pki.Peer) {
	s.sightings.note(peer)
	s.served.note(peer)
	s.noteUse(peer)
}

// peers lists who is connected. A nil port is one that is closed.
func (p *Port) peers() []*pki.Peer {
	if p == nil {
		return nil
	}
	return p.listener.Peers()
}

// CutRevoked closes the connections whose certificates have been revoked since their handshake.
func (p *Port) CutRevoked() { p.listener.CutRevoked() }

// CountClients counts the connections of etcd's clients.
func (p *Port) CountClients() (n int) {
	for _, peer := range p.peers() {
		if usesEtcd(peer) {
			n++
		}
	}
	return n
}

func (p *Port) dispatch(toHTTP *listen.Queue) {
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
				toHTTP.Push(conn)
			} else if greeted, err := awaitPreface(conn); err == nil {
				p.clients.serve(greeted)
			} else {
				_ = conn.Close()
			}
		})
	}
}

// Drain sends every client elsewhere: it sends GOAWAY, lets calls in flight finish, and ends watches so that they resume on
// another member. A relayed call may have asked for the drain, so it keeps its connection until it has its reply.
// Whoever is still connected after the limit is cut off. The channel is closed once the last client has gone.
func (p *Port) Drain(limit time.Duration) <-chan struct{} {
	p.listener.Refuse()
	select {
	case <-p.arrived:
	case <-time.After(arrivalGrace):
	}
	stopped := p.clients.close()
	await := func(limit time.Duration) {
		patience, cancel := wake.WithPatience(context.Background(), limit)
		defer cancel()
		select {
		case <-stopped:
		case <-patience.Done():
		}
	}
	finish := func() {
		await(limit)
		_ = p.listener.Close()
		p.listener.CutAll()
		_ = p.http.Close()
	}
	if p.relaying.Load() == 0 {
		finish()
		return stopped
	}
	await(relayGrace)
	_ = p.http.Close()
	go func() {
		_ = wake.Until(context.Background(), relayPoll, func() error {
			if p.relaying.Load() > 0 {
				return errors.New("a relayed call has no reply yet")
			}
			return nil
		})
		finish()
	}()
	return stopped
}
