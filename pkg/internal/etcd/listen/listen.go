// Package listen opens a member's TCP ports, and passes connections on to the servers behind them.
package listen

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/hostaddr"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// acceptPause follows a failure to accept a connection.
const acceptPause = 100 * time.Millisecond

var errInUse = errors.New("is in use")

// TCP listens on the port that has that name in the config.
func TCP(addr netip.Addr, port uint16, name string) (net.Listener, error) {
	at := netip.AddrPortFrom(addr, port)
	l, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(at))
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("the %s port %s %w; stop the program that holds it, such as another etcd, or change ports.%s", name, at, errInUse, name)
	}
	return l, err
}

// Queue is a listener for connections that were accepted elsewhere.
type Queue struct {
	addr   net.Addr
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

// NewQueue returns a listener that reports that address.
func NewQueue(addr net.Addr) *Queue {
	return &Queue{addr: addr, conns: make(chan net.Conn), closed: make(chan struct{})}
}

// Push waits until the connection is accepted. It closes the connection if the queue is closed first.
func (q *Queue) Push(conn net.Conn) {
	select {
	case q.conns <- conn:
	case <-q.closed:
		_ = conn.Close()
	}
}

func (q *Queue) Accept() (net.Conn, error) {
	select {
	case conn := <-q.conns:
		return conn, nil
	case <-q.closed:
		return nil, net.ErrClosed
	}
}

func (q *Queue) Close() error {
	q.once.Do(func() { close(q.closed) })
	return nil
}

func (q *Queue) Addr() net.Addr { return q.addr }

// ClientAddresses lists the host's own client address first, and then the extra ones that it has.
func ClientAddresses(host process.Host, settings state.Settings) []netip.AddrPort {
	all := []netip.AddrPort{netip.AddrPortFrom(host.Address, host.Ports.Client)}
	if len(settings.ExtraAddresses) == 0 {
		return all
	}
	local, _ := hostaddr.Read()
	for _, at := range settings.ExtraAddresses {
		if (at.Addr().IsUnspecified() || local.Has(at.Addr())) && !slices.Contains(all, at) {
			all = append(all, at)
		}
	}
	return all
}

// ForClients fails only if the first address cannot be served. It returns what kept it from the others.
func ForClients(addresses []netip.AddrPort) (_ net.Listener, unbound []string, err error) {
	// A wildcard covers both families, and cannot be bound beside another address of its port, so it goes first.
	var wildcards, specific []netip.AddrPort
	for _, at := range addresses {
		if at.Addr().IsUnspecified() {
			wildcards = append(wildcards, at)
		} else {
			specific = append(specific, at)
		}
	}
	merged := &mergedListener{Queue: NewQueue(net.TCPAddrFromAddrPort(addresses[0]))}
	var covered []uint16
	for _, at := range slices.Concat(wildcards, specific) {
		if slices.Contains(covered, at.Port()) {
			continue
		}
		l, err := TCP(at.Addr(), at.Port(), "client")
		switch {
		case err != nil && at == addresses[0]:
			return nil, nil, errors.Join(err, merged.Close())
		case errors.Is(err, errInUse):
			unbound = append(unbound, fmt.Sprintf("it cannot listen on %s of clientPort.extraAddresses, which another program holds", at))
			continue
		case err != nil:
			unbound = append(unbound, fmt.Sprintf("it cannot listen on %s of clientPort.extraAddresses (%v)", at, err))
			continue
		case at.Addr().IsUnspecified():
			covered = append(covered, at.Port())
		}
		merged.listeners = append(merged.listeners, l)
	}
	if len(merged.listeners) == 1 {
		return merged.listeners[0], unbound, nil
	}
	for _, l := range merged.listeners {
		go merged.acceptFrom(l)
	}
	return merged, unbound, nil
}

// mergedListener accepts the connections of several listeners.
type mergedListener struct {
	*Queue
	listeners []net.Listener
}

func (m *mergedListener) acceptFrom(l net.Listener) {
	for {
		switch conn, err := l.Accept(); {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			// Most likely the process is out of file descriptors, which passes.
			time.Sleep(acceptPause)
		default:
			m.Push(conn)
		}
	}
}

func (m *mergedListener) Close() (err error) {
	for _, l := range m.listeners {
		err = errors.Join(err, l.Close())
	}
	return errors.Join(err, m.Queue.Close())
}
