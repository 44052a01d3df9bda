package agentapi

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
)

// smallPacketAfter is how long a handshake may take before the link is also tested with a small packet.
const smallPacketAfter = 300 * time.Millisecond

// closeNotify is the TLS alert that ends a connection. A port would audit any other few bytes as a stranger's attempt.
const closeNotify = "\x15\x03\x03\x00\x02\x01\x00"

// ErrLargePackets is the error of a Handshake over a link that drops what is over its MTU.
var ErrLargePackets = errors.New("small packets pass and large ones do not")

// ErrStalled is the error of a Handshake with a port that accepts connections, and whose process does not react.
var ErrStalled = errors.New("it accepts the connection, but does not answer")

// Handshake checks that a port of the named host can be reached and is the host's.
func (c *Client) Handshake(ctx context.Context, host string, at netip.AddrPort) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var accepts, smallPasses atomic.Bool
	defer time.AfterFunc(smallPacketAfter, func() {
		if conn, err := c.Dial(ctx, "tcp", at.String()); err == nil {
			accepts.Store(true)
			smallPasses.Store(answersSmallPacket(ctx, conn))
		}
	}).Stop()
	conn, err := c.dial(ctx, host, at.String())
	switch {
	case errors.Is(err, context.DeadlineExceeded) && smallPasses.Load():
		return ErrLargePackets
	case errors.Is(err, context.DeadlineExceeded) && accepts.Load():
		return ErrStalled
	case err != nil:
		return StableError(err)
	}
	return conn.Close()
}

// answersSmallPacket sends a few bytes, and reports whether the peer reacts. It detects MTU problems: a
// handshake needs full-sized packets both ways, and a connect proves nothing, since the kernel accepts even for a frozen process.
func answersSmallPacket(ctx context.Context, conn net.Conn) bool {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	_, err := conn.Write([]byte(closeNotify))
	if err == nil {
		_, err = conn.Read(make([]byte, 1))
	}
	return !errors.Is(err, net.ErrClosed)
}

// BrokenLink describes a failed Handshake with one of a host's ports.
func BrokenLink(from, to, port string, at netip.AddrPort, err error) problem.Problem {
	kind := problem.PortUnreachable
	if errors.Is(err, ErrLargePackets) {
		kind = problem.LargePacketsLost
	} else if errors.Is(err, ErrStalled) {
		kind = problem.HostUnresponsive
	}
	return kind.On(to, "%s cannot reach the %s port of %s at %s (%w)", from, port, to, at, err).With(fmt.Sprint("TCP port ", at.Port()))
}
