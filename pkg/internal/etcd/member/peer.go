package member

import (
	"context"
	"io"
	"net"
	"net/http"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/etcd/server/v3/etcdserver/api/etcdhttp"
	"go.etcd.io/etcd/server/v3/etcdserver/api/rafthttp"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/listen"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/progress"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
)

// peerPort serves etcd's peer protocol to hosts of the cluster, and to no client certificate.
type peerPort struct {
	listener  *pki.Listener
	migration func() *state.Migration
	started   chan struct{}
	etcd      *etcdserver.EtcdServer
	handler   http.Handler
	// snapshotBody returns what etcd is to read of a snapshot that the leader sends.
	snapshotBody func(*http.Request) io.Reader
	// received counts the bytes of the last snapshot, which is the only sign of progress while a member joins.
	received atomic.Int64
	// linked holds the request of each open message stream, with the ID of its member.
	linked sync.Map
	// unlinked receives the member at the other end of each stream that closes.
	unlinked chan api.ID
	// own serves the calls that members make to each other beside etcd's.
	own *http.ServeMux
}

func (c *child) openPeerPort() (*peerPort, error) {
	raw, err := listen.TCP(c.host.Address, c.host.Ports.Peer, "peer")
	if err != nil {
		return nil, err
	}
	l, err := pki.Listen(deadlineListener{raw}, pki.Policy{
		Port: "peer", TLS: c.tlsPolicy, Credentials: c.host.Credentials, Roles: []pki.Role{pki.RoleHost}, Check: c.Check, StockPeers: c.stockAddresses, Spares: c.isOwnLink,
	})
	if err != nil {
		return nil, err
	}
	p := &peerPort{listener: l, migration: c.migration, started: make(chan struct{}), unlinked: make(chan api.ID, 16), own: http.NewServeMux()}
	server := http.Server{Handler: p, ConnContext: pki.WithPeer, ErrorLog: httpLog(), ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(l) }()
	return p, nil
}

func (p *peerPort) serve(etcd *etcdserver.EtcdServer, snapshotBody func(*http.Request) io.Reader) {
	p.snapshotBody = snapshotBody
	p.etcd, p.handler = etcd, etcdhttp.NewPeerHandler(etcd.Logger(), etcd)
	close(p.started)
}

func (p *peerPort) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if strings.HasPrefix(r.URL.Path, rafthttp.RaftPrefix) {
		// The leader dials as soon as it has added this member. Waiting instead of refusing avoids its retry delay.
		select {
		case <-p.started:
		case <-r.Context().Done():
			return
		}
	} else if !p.hasJoined() {
		// Learners that start together ask each other, and stall for 19 s unless they are refused at once.
		http.Error(w, "this member has not joined yet", http.StatusServiceUnavailable)
		return
	}
	if p.holdVersion(w, r) {
		return
	}
	if r.URL.Path == rafthttp.RaftSnapshotPrefix {
		p.received.Store(0)
		// net/http closes the body that it made.
		r.Body = io.NopCloser(progress.Reader(p.snapshotBody(r), r.ContentLength, func(done, _ int64) { p.received.Store(done) }))
	}
	id, _ := types.IDFromString(path.Base(r.URL.Path))
	if strings.HasPrefix(r.URL.Path, rafthttp.RaftStreamPrefix+"/") {
		go p.cutOnceRemoved(r.Context(), id, http.NewResponseController(w))
	}
	if strings.HasPrefix(r.URL.Path, rafthttp.RaftStreamPrefix+"/message/") {
		p.linked.Store(r, api.ID(id))
		defer p.linked.Delete(r)
		// etcd's handler returns only when it next fails to write.
		context.AfterFunc(r.Context(), func() {
			select {
			case p.unlinked <- api.ID(id):
			default:
			}
		})
	}
	handler, pattern := p.own.Handler(r)
	switch meant := r.Header.Get(agentapi.ClusterHeader); {
	case pattern == "":
		p.handler.ServeHTTP(w, r)
	case meant != "" && meant != p.etcd.Cluster().ID().String():
		http.Error(w, rafthttp.ErrClusterIDMismatch.Error(), http.StatusPreconditionFailed)
	default:
		handler.ServeHTTP(w, r)
	}
}

// cutOnceRemoved fails a write that waits on the stream of a removed member, until the stream ends. etcd applies a removal
// under a lock that raft needs, and would wait there for seconds if the member's machine has vanished.
func (p *peerPort) cutOnceRemoved(ctx context.Context, id types.ID, stream *http.ResponseController) {
	for wake.Sleep(ctx, slowPoll) {
		if p.etcd.IsIDRemoved(uint64(id)) {
			_ = stream.SetWriteDeadline(time.Now())
		}
	}
}

// eachLink visits the open message streams.
func (p *peerPort) eachLink(visit func(from api.ID, link *http.Request)) {
	p.linked.Range(func(link, from any) bool {
		visit(from.(api.ID), link.(*http.Request))
		return true
	})
}

// linkedTo reports whether that member has a message stream open.
func (p *peerPort) linkedTo(id types.ID) (linked bool) {
	p.eachLink(func(from api.ID, _ *http.Request) { linked = linked || from == api.ID(id) })
	return linked
}

func (p *peerPort) hasJoined() bool {
	select {
	case <-p.started:
		return hasApplied(p.etcd)
	default:
		return false
	}
}

// deadlineListener bounds each write as etcd's own peer listener does, which is how a dead stream is noticed.
type deadlineListener struct{ net.Listener }

func (l deadlineListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return deadlineConn{conn}, nil
}

type deadlineConn struct{ net.Conn }

func (c deadlineConn) Write(p []byte) (int, error) {
	if err := c.SetWriteDeadline(time.Now().Add(rafthttp.ConnWriteTimeout)); err != nil {
		return 0, err
	}
	n, err := c.Conn.Write(p)
	if err != nil {
		// Otherwise TLS would wait as long again to send its closing alert.
		_ = c.Close()
	}
	return n, err
}
