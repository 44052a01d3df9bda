package server

import (
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// gatewayTTL is longer than the pause between two probes.
const gatewayTTL = 3 * time.Second

// gateways remembers who has probed the member. Every gateway probes every member.
type gateways struct {
	mu   sync.Mutex
	seen map[netip.Addr]sighting
}

type sighting struct {
	state.Gateway
	at time.Time
}

func (g *gateways) note(gateway state.Gateway) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.seen == nil {
		g.seen = map[netip.Addr]sighting{}
	}
	g.seen[gateway.Address] = sighting{gateway, time.Now()}
}

func (g *gateways) recent() (recent []state.Gateway) {
	g.mu.Lock()
	defer g.mu.Unlock()
	maps.DeleteFunc(g.seen, func(_ netip.Addr, s sighting) bool { return time.Since(s.at) > gatewayTTL })
	for _, address := range slices.SortedFunc(maps.Keys(g.seen), netip.Addr.Compare) {
		recent = append(recent, g.seen[address].Gateway)
	}
	return recent
}

// at reports whether a gateway is known at that address.
func (g *gateways) at(address netip.Addr) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.seen[address].Address.IsValid()
}

// hostAt names the host whose gateway was last seen at that address.
func (g *gateways) hostAt(address netip.Addr) string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.seen[address].Host
}
