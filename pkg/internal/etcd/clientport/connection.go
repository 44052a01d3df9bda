package clientport

import (
	"bufio"
	"context"
	"net"
	"time"

	"golang.org/x/net/http2"
	"google.golang.org/grpc/peer"

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/admission"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
)

// connection is what is known of a gRPC connection. It poses as the remote address, so that a call finds it without a lookup.
type connection struct {
	*pki.Peer
	admitted admission.Conn
}

// connectionOf relies on every connection having come through awaitPreface.
func connectionOf(ctx context.Context) *connection {
	p, _ := peer.FromContext(ctx)
	return p.Addr.(*connection)
}

func callerOf(ctx context.Context) *pki.Peer { return connectionOf(ctx).Peer }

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
	peer := conn.RemoteAddr().(*pki.Peer)
	c := &connection{Peer: peer, admitted: admission.Conn{Name: peer.Identity.Leaf.Name, From: peer.From, Closer: peer}}
	return peekedConn{conn, r, c}, conn.SetReadDeadline(time.Time{})
}

type peekedConn struct {
	net.Conn
	r      *bufio.Reader
	remote *connection
}

func (c peekedConn) Read(p []byte) (int, error) { return c.r.Read(p) }

func (c peekedConn) RemoteAddr() net.Addr { return c.remote }
