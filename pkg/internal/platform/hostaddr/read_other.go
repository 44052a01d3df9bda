//go:build !linux

package hostaddr

import (
	"net"
	"net/netip"
)

// Read lists this machine's addresses. Their states are left out, since only Linux runs a member.
func Read() (Local, error) {
	addrs, err := net.InterfaceAddrs()
	var local Local
	for _, addr := range addrs {
		if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
			local = append(local, Address{Prefix: prefix})
		}
	}
	return local, err
}
