package machines

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"runtime"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// bridge has a namespace of its own. Only descriptors hold the namespaces, so they end with the test.
type bridge struct {
	network netns.NsHandle
	link    *netlink.Bridge
	ports   []netns.NsHandle
}

func newBridge() (*bridge, error) {
	network, err := newNetwork()
	if err != nil {
		return nil, err
	}
	b := &bridge{network: network, link: &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "bridge", Flags: net.FlagUp}}}
	return b, inside(network, func() error { return netlink.LinkAdd(b.link) })
}

// attach returns a new namespace whose eth0 is on the bridge.
func (b *bridge) attach(address netip.Addr) (netns.NsHandle, error) {
	network, err := newNetwork()
	if err != nil {
		return network, err
	}
	b.ports = append(b.ports, network)
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.MasterIndex, attrs.Flags = fmt.Sprintf("port%d", len(b.ports)), b.link.Index, net.FlagUp
	veth := netlink.NewVeth(attrs)
	veth.PeerName, veth.PeerNamespace = "eth0", netlink.NsFd(network)
	if err := inside(b.network, func() error { return netlink.LinkAdd(veth) }); err != nil {
		return network, fmt.Errorf("making a veth pair: %w", err)
	}
	return network, inside(network, func() error {
		loopback, loopbackErr := netlink.LinkByName("lo")
		link, err := netlink.LinkByName("eth0")
		if err := errors.Join(loopbackErr, err); err != nil {
			return err
		}
		prefix := &net.IPNet{IP: address.AsSlice(), Mask: net.CIDRMask(24, 32)}
		return errors.Join(netlink.AddrAdd(link, &netlink.Addr{IPNet: prefix}), netlink.LinkSetUp(loopback), netlink.LinkSetUp(link))
	})
}

func (b *bridge) close() {
	for _, network := range append(b.ports, b.network) {
		_ = network.Close()
	}
}

func newNetwork() (network netns.NsHandle, err error) {
	err = away(func() (err error) {
		if err = unix.Unshare(unix.CLONE_NEWNET); err == nil {
			network, err = netns.Get()
		}
		return err
	})
	return network, err
}

func inside(network netns.NsHandle, fn func() error) error {
	return away(func() error {
		if err := netns.Set(network); err != nil {
			return err
		}
		return fn()
	})
}

// away runs fn on a thread that fn may move to another network namespace.
func away(fn func() error) error {
	runtime.LockOSThread()
	home, err := netns.Get()
	if err != nil {
		runtime.UnlockOSThread()
		return err
	}
	defer home.Close()
	defer func() {
		// A thread that cannot come home stays locked, and ends with its goroutine.
		if netns.Set(home) == nil {
			runtime.UnlockOSThread()
		}
	}()
	return fn()
}

// Dial connects from the machine to an IP address and TCP port. Loopback is the machine's own.
func (m *Machine) Dial(ctx context.Context, address string) (conn net.Conn, err error) {
	// A name would be resolved on another thread, and so on the real network.
	to, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, err
	}
	err = inside(m.network, func() (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, "tcp", to.String())
		return err
	})
	return conn, err
}
