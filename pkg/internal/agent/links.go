package agent

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
)

// A port is tried this often, and that often while it fails.
const linkInterval, linkRetry = 5 * time.Second, time.Second

// links are the other hosts' ports that this one cannot reach. A host cannot see a firewall in front of its own.
type links struct {
	mu     sync.Mutex
	broken []brokenLink
}

type brokenLink struct {
	host    string
	at      netip.AddrPort
	problem string
	since   time.Time
}

func (l *links) faults() (faults []state.LinkFault) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, b := range l.broken {
		faults = append(faults, state.LinkFault{Host: b.host, Problem: b.problem, For: time.Since(b.since)})
	}
	return faults
}

// replace keeps the time at which each link that is still broken first failed.
func (l *links) replace(broken []brokenLink) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, b := range broken {
		if old := slices.IndexFunc(l.broken, func(old brokenLink) bool { return old.at == b.at }); old >= 0 {
			broken[i].since = l.broken[old].since
		}
	}
	l.broken = broken
}

func (a *Agent) watchLinks(ctx context.Context) {
	for pause := linkInterval; wake.Sleep(ctx, pause); {
		broken := a.tryLinks(ctx)
		if a.links.replace(broken); len(broken) > 0 {
			pause = linkRetry
		} else {
			pause = linkInterval
		}
	}
}

func (a *Agent) tryLinks(ctx context.Context) []brokenLink {
	d := a.State()
	ports := []struct {
		name   string
		number uint16
	}{{"client", d.Config.Ports.Client}, {"peer", d.Config.Ports.Peer}, {"agent", d.Config.Ports.Agent}}
	var trying sync.WaitGroup
	tried := make([]brokenLink, len(d.Config.Nodes)*len(ports))
	for i, n := range d.Config.Nodes {
		addresses := d.Addresses(n.Name)
		if n.Name == a.Name() || len(addresses) == 0 {
			continue
		}
		for j, port := range ports {
			trying.Go(func() {
				at := netip.AddrPortFrom(addresses[0], port.number)
				if err := a.client.Handshake(ctx, n.Name, at); err != nil {
					tried[i*len(ports)+j] = brokenLink{n.Name, at, agentapi.BrokenLink(a.Name(), n.Name, port.name, at, err), time.Now()}
				}
			})
		}
	}
	trying.Wait()
	return slices.DeleteFunc(tried, func(b brokenLink) bool { return b.problem == "" })
}
