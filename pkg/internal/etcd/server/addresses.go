package server

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/hostaddr"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// clientAddresses lists the host's own client address first, and then the extra ones that it has.
func clientAddresses(host process.Host, settings state.Settings) []netip.AddrPort {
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

// listenForClients fails only if the first address cannot be served. It returns what kept it from the others.
func listenForClients(addresses []netip.AddrPort) (_ net.Listener, unbound []string, err error) {
	// A wildcard covers both families, and cannot be bound beside another address of its port, so it goes first.
	var wildcards, specific []netip.AddrPort
	for _, at := range addresses {
		if at.Addr().IsUnspecified() {
			wildcards = append(wildcards, at)
		} else {
			specific = append(specific, at)
		}
	}
	merged := &mergedListener{connQueue: newConnQueue(net.TCPAddrFromAddrPort(addresses[0]))}
	var covered []uint16
	for _, at := range slices.Concat(wildcards, specific) {
		if slices.Contains(covered, at.Port()) {
			continue
		}
		l, err := listenTCP(at.Addr(), at.Port(), "client")
		switch {
		case err != nil && at == addresses[0]:
			return nil, nil, errors.Join(err, merged.Close())
		case errors.Is(err, errInUse):
			unbound = append(unbound, fmt.Sprintf("it cannot listen on %s of clientPort.extraAddresses; stop the program that holds it, and restart the member", at))
			continue
		case err != nil:
			unbound = append(unbound, fmt.Sprintf("it cannot listen on %s of clientPort.extraAddresses (%v); correct that and restart the member, or take the address out", at, err))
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
	*connQueue
	listeners []net.Listener
}

func (m *mergedListener) acceptFrom(l net.Listener) {
	for {
		switch conn, err := l.Accept(); {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			// Most likely the process is out of file descriptors, which passes.
			time.Sleep(slowPoll)
		default:
			m.push(conn)
		}
	}
}

func (m *mergedListener) Close() (err error) {
	for _, l := range m.listeners {
		err = errors.Join(err, l.Close())
	}
	return errors.Join(err, m.connQueue.Close())
}
