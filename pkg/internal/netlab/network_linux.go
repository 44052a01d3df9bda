package netlab

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"runtime"
	"sync"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

const hostLink = "eth0"

// network is a bridge in the supervisor's namespace, with a veth pair to each host's.
type network struct {
	home   netns.NsHandle
	bridge *netlink.Bridge

	mu    sync.Mutex
	hosts map[string]*host
}

type host struct {
	ns    netns.NsHandle
	port  netlink.Link
	rules []*netlink.Rule
	// family is that of the first address, and of the rules.
	family int
}

func currentNamespace() (netns.NsHandle, error) { return netns.GetFromPath("/proc/thread-self/ns/net") }

func newNetwork() (*network, error) {
	n := &network{bridge: &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "bridge", Flags: net.FlagUp}, MulticastSnooping: new(false)}, hosts: map[string]*host{}}
	var err error
	if n.home, err = currentNamespace(); err != nil {
		return nil, err
	}
	if err := netlink.LinkAdd(n.bridge); err != nil {
		return nil, fmt.Errorf("making a bridge: %w", err)
	}
	return n, nil
}

// onLockedThread runs fn on a thread that fn may move to another namespace.
func (n *network) onLockedThread(fn func() error) error {
	runtime.LockOSThread()
	err := fn()
	// A thread that cannot return to its namespace stays locked, and so ends with its goroutine.
	if netns.Set(n.home) == nil {
		runtime.UnlockOSThread()
	}
	return err
}

func (n *network) host(name string) (*host, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if h := n.hosts[name]; h != nil {
		return h, nil
	}
	return nil, fmt.Errorf("the sandbox has no host %q", name)
}

func (n *network) inside(name string, fn func() error) error {
	h, err := n.host(name)
	if err != nil {
		return err
	}
	return n.onLockedThread(func() error {
		if err := netns.Set(h.ns); err != nil {
			return err
		}
		return fn()
	})
}

func (n *network) ensureHost(name string, first netip.Addr) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.hosts[name] != nil {
		return nil
	}
	h := &host{family: unix.AF_INET6}
	if first.Is4() {
		h.family = unix.AF_INET
	}
	err := n.onLockedThread(func() (err error) {
		if err = unix.Unshare(unix.CLONE_NEWNET); err == nil {
			h.ns, err = currentNamespace()
		}
		return err
	})
	if err != nil {
		return err
	}
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.MasterIndex, attrs.Flags = fmt.Sprintf("port%d", len(n.hosts)), n.bridge.Index, net.FlagUp
	veth := netlink.NewVeth(attrs)
	veth.PeerName, veth.PeerNamespace = hostLink, netlink.NsFd(h.ns)
	if err := netlink.LinkAdd(veth); err != nil {
		return fmt.Errorf("making a veth pair: %w", err)
	}
	h.port, n.hosts[name] = veth, h
	return nil
}

func (n *network) setAddresses(name string, addresses []netip.Prefix) error {
	if len(addresses) == 0 {
		return errors.New("a host needs an address")
	}
	if err := n.ensureHost(name, addresses[0].Addr()); err != nil {
		return err
	}
	return n.inside(name, func() error {
		loopback, loErr := netlink.LinkByName("lo")
		link, err := netlink.LinkByName(hostLink)
		if err = errors.Join(loErr, err); err != nil {
			return err
		}
		old, err := netlink.AddrList(link, netlink.FAMILY_ALL)
		for _, addr := range old {
			if addr.IP.IsGlobalUnicast() {
				// Deleting a first address takes the others of its network with it.
				_ = netlink.AddrDel(link, &addr)
			}
		}
		for _, p := range addresses {
			network := &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
			err = errors.Join(err, netlink.AddrAdd(link, &netlink.Addr{IPNet: network, Flags: unix.IFA_F_NODAD}))
		}
		return errors.Join(err, netlink.LinkSetUp(loopback), netlink.LinkSetUp(link))
	})
}

// plug leaves the link up, so that a partition is silent, as a real one is.
func (n *network) plug(name string, in bool) error {
	h, err := n.host(name)
	if err != nil {
		return err
	}
	if !in {
		return netlink.LinkSetNoMaster(h.port)
	}
	return errors.Join(netlink.LinkSetMaster(h.port, n.bridge), n.inside(name, func() (err error) {
		n.mu.Lock()
		defer n.mu.Unlock()
		for _, rule := range h.rules {
			err = errors.Join(err, netlink.RuleDel(rule))
		}
		h.rules = nil
		return err
	}))
}

// block uses a routing rule, which needs no firewall module. For an inbound port it drops the replies.
func (n *network) block(name string, b Block) error {
	h, err := n.host(name)
	if err != nil {
		return err
	}
	rule, ports := netlink.NewRule(), netlink.NewRulePortRange(b.Port, b.Port)
	rule.Family, rule.Type, rule.IPProto, rule.Priority = h.family, unix.FR_ACT_BLACKHOLE, unix.IPPROTO_TCP, 100
	if rule.Sport = ports; b.Outbound {
		rule.Sport, rule.Dport = nil, ports
	}
	return n.inside(name, func() error {
		n.mu.Lock()
		defer n.mu.Unlock()
		err := netlink.RuleAdd(rule)
		if err == nil {
			h.rules = append(h.rules, rule)
		}
		return err
	})
}
