package gateway

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"time"

	"k8s.io/klog/v2"
)

const (
	// holdLimit is how long a connection waits for a member. It is below gRPC's 20 s connect timeout. Unlike a refusal,
	// waiting does not make the client back off.
	holdLimit = 15 * time.Second
	// helloTimeout is how long a member may take to answer a ClientHello before another is tried. It doubles each time
	// that it runs out, because all members may be slow.
	helloTimeout = 2 * time.Second
	// halfCloseLimit is how long the second direction may go on after the first has ended.
	halfCloseLimit = 5 * time.Second
)

func (r *router) forward(ctx context.Context, client *net.TCPConn) {
	defer client.Close()
	defer context.AfterFunc(ctx, func() { _ = client.Close() })()
	hello, err := readHello(client)
	if err != nil {
		return
	}
	waiting, cancel := context.WithTimeout(ctx, holdLimit)
	defer cancel()
	for limit := helloTimeout; ; {
		t, session, ok := r.pick(waiting)
		if !ok {
			klog.V(1).InfoS("No member to forward a connection to", "from", client.RemoteAddr())
			return
		}
		member, serverHello, err := sendHello(session.lifetime, netip.AddrPortFrom(t.address, r.port), hello, limit)
		if err != nil {
			session.open.Add(-1)
			r.markUnusable(t, err)
			if errors.Is(err, os.ErrDeadlineExceeded) {
				limit *= 2
			}
			continue
		}
		defer session.open.Add(-1)
		defer context.AfterFunc(session.lifetime, func() { _, _ = member.Close(), client.Close() })()
		splice(client, member, serverHello)
		return
	}
}

// readHello reads the first TLS record. Until a member has answered it, the client has seen nothing, so the record can
// be replayed to another member.
func readHello(client net.Conn) ([]byte, error) {
	const header, handshake = 5, 22
	if err := client.SetReadDeadline(time.Now().Add(holdLimit)); err != nil {
		return nil, err
	}
	hello := make([]byte, header)
	if _, err := io.ReadFull(client, hello); err != nil {
		return nil, err
	}
	if hello[0] != handshake {
		_, _ = io.WriteString(client, "HTTP/1.0 400 Bad Request\r\n\r\nThis port speaks TLS; use https:// and a client certificate.\n")
		return nil, errors.New("not TLS")
	}
	hello = append(hello, make([]byte, binary.BigEndian.Uint16(hello[3:]))...)
	if _, err := io.ReadFull(client, hello[header:]); err != nil {
		return nil, err
	}
	return hello, client.SetReadDeadline(time.Time{})
}

func sendHello(ctx context.Context, at netip.AddrPort, hello []byte, limit time.Duration) (*net.TCPConn, []byte, error) {
	dialer := net.Dialer{Timeout: helloTimeout}
	member, err := dialer.DialTCP(ctx, "tcp", netip.AddrPort{}, at)
	if err != nil {
		return nil, nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = member.Close() })()
	serverHello := make([]byte, 4096)
	n, err := 0, member.SetDeadline(time.Now().Add(limit))
	if err == nil {
		_, err = member.Write(hello)
	}
	if err == nil {
		n, err = member.Read(serverHello)
	}
	if err = errors.Join(err, member.SetDeadline(time.Time{})); err != nil {
		_ = member.Close()
		return nil, nil, err
	}
	return member, serverHello[:n], nil
}

// splice copies both ways. A direction that ends is only half closed,
// because the last replies of a drained member may still be on their way.
func splice(client, member *net.TCPConn, serverHello []byte) {
	defer member.Close()
	if _, err := client.Write(serverHello); err != nil {
		return
	}
	pump := func(to, from *net.TCPConn) {
		// Plain reads and writes cost fewer system calls for etcd's small messages than splice(2).
		_, _ = io.Copy(struct{ io.Writer }{to}, struct{ io.Reader }{from})
		_ = to.CloseWrite()
		_, _ = to.SetDeadline(time.Now().Add(halfCloseLimit)), from.SetDeadline(time.Now().Add(halfCloseLimit))
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		pump(member, client)
	}()
	pump(client, member)
	<-done
}
