// Package hostaddr picks the address under which a host takes part.
package hostaddr

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

// Local holds this machine's addresses, each with the length of its network.
type Local []netip.Prefix

// Read lists this machine's addresses.
func Read() (Local, error) {
	addrs, err := net.InterfaceAddrs()
	var local Local
	for _, addr := range addrs {
		if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
			local = append(local, prefix)
		}
	}
	return local, err
}

// Has reports whether the machine can listen on addr.
func (l Local) Has(addr netip.Addr) bool {
	return addr.IsLoopback() || slices.ContainsFunc(l, func(p netip.Prefix) bool { return p.Addr() == addr })
}

// Choose returns the configured address, else the one that the host has used so far,
// else the best in machineNetworks. The order in which the machine lists them plays no part.
func (l Local) Choose(cfg *api.Cluster, host string, recorded netip.Addr) (netip.Addr, error) {
	node, _ := cfg.Host(host)
	for _, addr := range []netip.Addr{node.Address, recorded} {
		if l.Has(addr) {
			return addr, nil
		}
	}
	for _, network := range cfg.MachineNetworks {
		fit := slices.DeleteFunc(slices.Clone(l), func(p netip.Prefix) bool { return !network.Contains(p.Addr()) || !eligible(cfg, p.Addr()) })
		if len(fit) > 0 {
			// A virtual IP is usually added without a network of its own, so the widest prefix wins.
			return slices.MinFunc(fit, func(a, b netip.Prefix) int {
				return cmp.Or(cmp.Compare(a.Bits(), b.Bits()), a.Addr().Compare(b.Addr()))
			}).Addr(), nil
		}
	}
	if len(cfg.MachineNetworks) > 0 {
		return netip.Addr{}, fmt.Errorf("none of this machine's addresses (%s) is in machineNetworks and not excluded; bring its network up, or correct the config", l.routable())
	}
	return netip.Addr{}, fmt.Errorf("%s, the address of %s, is not among this machine's (%s); check that the bundle is this host's, or apply a config with its new address",
		cmp.Or(node.Address, recorded), host, l.routable())
}

func eligible(cfg *api.Cluster, addr netip.Addr) bool {
	return addr.Is4() == cfg.IPv4() && addr.IsGlobalUnicast() &&
		!slices.ContainsFunc(cfg.ExcludeAddresses, func(n api.Network) bool { return n.Contains(addr) }) &&
		!slices.ContainsFunc(cfg.Hosts(), func(other api.Node) bool { return other.Address == addr })
}

func (l Local) routable() (list string) {
	for _, p := range l {
		if p.Addr().IsGlobalUnicast() {
			list += ", " + p.Addr().String()
		}
	}
	if list == "" {
		return "it has none"
	}
	return list[2:]
}
