package api

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
)

// ClientPort says how clients may reach the members besides at their own addresses and names.
type ClientPort struct {
	// ExtraAddresses are further places to listen. Each member uses those that its host has.
	ExtraAddresses []netip.AddrPort `json:"extraAddresses,omitempty"`
	// ExtraNames are further DNS names and IP addresses for every member's certificate.
	ExtraNames []string `json:"extraNames,omitempty"`
}

func (c *Cluster) checkClientPort(ps *Problems) {
	for i, at := range c.ClientPort.ExtraAddresses {
		field := fmt.Sprintf("clientPort.extraAddresses[%d]", i)
		if at.Addr().Zone() != "" {
			ps.add(field, "%s has a zone, which no certificate can name; give an address without one", at)
		}
		switch at.Port() {
		case 0:
			ps.add(field, "has no port; write one such as 127.0.0.1:2379")
		case c.Ports.Peer, c.Ports.Metrics, c.Ports.Agent, c.Ports.Gateway:
			ps.add(field, "port %d has another use under ports; change one of the two", at.Port())
		}
	}
	for i, name := range c.ClientPort.ExtraNames {
		// Certificates in the field have underscores in their names, and verifiers accept them.
		plain := strings.ReplaceAll(strings.TrimPrefix(name, "*."), "_", "x")
		if net.ParseIP(name) == nil && !isHostName(plain) {
			ps.add(fmt.Sprintf("clientPort.extraNames[%d]", i), "%q is neither an IP address nor a DNS name; give one, without a scheme or port", name)
		}
	}
}
