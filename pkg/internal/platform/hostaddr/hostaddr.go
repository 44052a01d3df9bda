// Package hostaddr reads this machine's IP addresses, and picks the one that a host uses in the cluster.
package hostaddr

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
)

// State is an address's lifetime state, as the kernel reports it.
type State string

// The states. A host picks only a stable address by itself.
const (
	Stable     State = ""
	Temporary  State = "temporary"  // an IPv6 privacy address, which expires within days
	Deprecated State = "deprecated" // its preferred lifetime is over
	Tentative  State = "tentative"  // duplicate address detection has not passed yet, so it cannot be bound
)

// Address is one of this machine's addresses, with its prefix length.
type Address struct {
	netip.Prefix
	State State
}

// Local holds this machine's addresses.
type Local []Address

// StateOf returns the state of one of the machine's addresses. Any other counts as stable.
func (l Local) StateOf(addr netip.Addr) State {
	if i := slices.IndexFunc(l, func(a Address) bool { return a.Addr() == addr }); i >= 0 {
		return l[i].State
	}
	return Stable
}

// NetworksOf returns the networks in which the machine has that address.
func (l Local) NetworksOf(addr netip.Addr) (networks []api.Network) {
	for _, a := range l {
		if a.Addr() == addr {
			networks = append(networks, api.Network{Prefix: a.Masked()})
		}
	}
	return networks
}

// Has reports whether the machine can listen on addr.
func (l Local) Has(addr netip.Addr) bool {
	return addr.IsLoopback() || slices.ContainsFunc(l, func(a Address) bool { return a.Addr() == addr && a.State != Tentative })
}

// Choose returns the configured address, else the one that the host has used so far,
// else the best in machineNetworks. The order in which the machine lists them plays no part.
func (l Local) Choose(cfg *api.Cluster, host string, recorded netip.Addr) (netip.Addr, error) {
	node, _ := cfg.Host(host)
	if l.Has(node.Address) {
		return node.Address, nil
	}
	best, found := l.bestStable(cfg)
	// A deprecated address is kept: a prefix is deprecated on all nodes at once, and if they all moved, they would lose quorum.
	if l.Has(recorded) && (l.StateOf(recorded) != Temporary || !found) {
		return recorded, nil
	}
	// Just after a boot, the host must not move because its usual address is a second late.
	for _, addr := range []netip.Addr{node.Address, recorded} {
		if l.StateOf(addr) == Tentative {
			return netip.Addr{}, problem.AddressUnstable.New("%s, the address of %s, is still tentative", addr, host)
		}
	}
	const nat = "an address that reaches it only through NAT cannot be used"
	switch {
	case found:
		return best, nil
	case len(cfg.MachineNetworks) > 0:
		return netip.Addr{}, problem.AddressMissing.New("none of this machine's addresses (%s) is stable, in machineNetworks and not excluded, and %s",
			l.routable(), nat)
	}
	return netip.Addr{}, problem.AddressMissing.New("%s, the address of %s, is not among this machine's (%s), and %s",
		cmp.Or(node.Address, recorded), host, l.routable(), nat)
}

func (l Local) bestStable(cfg *api.Cluster) (netip.Addr, bool) {
	for _, network := range cfg.MachineNetworks {
		candidates := slices.DeleteFunc(slices.Clone(l), func(a Address) bool {
			return a.State != Stable || !network.Contains(a.Addr()) || !eligible(cfg, a.Addr())
		})
		if len(candidates) > 0 {
			// A virtual IP is usually added without a network of its own, so the widest prefix wins.
			return slices.MinFunc(candidates, func(a, b Address) int {
				return cmp.Or(cmp.Compare(a.Bits(), b.Bits()), a.Addr().Compare(b.Addr()))
			}).Addr(), true
		}
	}
	return netip.Addr{}, false
}

func eligible(cfg *api.Cluster, addr netip.Addr) bool {
	return addr.Is4() == cfg.IPv4() && addr.IsGlobalUnicast() &&
		!slices.ContainsFunc(cfg.ExcludeAddresses, func(n api.Network) bool { return n.Contains(addr) }) &&
		!slices.ContainsFunc(cfg.Hosts(), func(other api.Node) bool { return other.Address == addr })
}

func (l Local) routable() string {
	var list []string
	for _, a := range l {
		switch {
		case !a.Addr().IsGlobalUnicast():
		case a.State == Stable:
			list = append(list, a.Addr().String())
		default:
			list = append(list, fmt.Sprintf("%s (%s)", a.Addr(), a.State))
		}
	}
	return cmp.Or(strings.Join(list, ", "), "it has none")
}
