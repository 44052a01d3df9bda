package hostaddr

import (
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Read lists this machine's addresses, except those that failed duplicate address detection.
func Read() (Local, error) {
	addrs, err := netlink.AddrList(nil, netlink.FAMILY_ALL)
	var local Local
	for _, addr := range addrs {
		if prefix, err := netip.ParsePrefix(addr.IPNet.String()); err == nil && addr.Flags&unix.IFA_F_DADFAILED == 0 {
			local = append(local, Address{prefix, stateOf(prefix.Addr(), addr.Flags)})
		}
	}
	return local, err
}

func stateOf(addr netip.Addr, flags int) State {
	switch {
	case flags&unix.IFA_F_TENTATIVE != 0:
		return Tentative
	// In IPv4 this bit marks a secondary address, which is as stable as any.
	case flags&unix.IFA_F_TEMPORARY != 0 && addr.Is6():
		return Temporary
	case flags&unix.IFA_F_DEPRECATED != 0:
		return Deprecated
	}
	return Stable
}
