// Package links tries the other nodes' ports, since a host cannot see a firewall in front of its own.
package links

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
)

// A port is tried at linkInterval, and at linkRetry while it fails.
const linkInterval, linkRetry = 5 * time.Second, time.Second

// Monitor owns the list of ports that this host cannot reach.
type Monitor struct {
	Host  string
	State func() state.ClusterState
	// Handshake tries one port of another host.
	Handshake func(ctx context.Context, host string, at netip.AddrPort) error

	mu     sync.Mutex
	broken []brokenLink
}

type brokenLink struct {
	at      netip.AddrPort
	problem problem.Problem
	since   time.Time
}

// Faults returns the broken links for the host's report.
func (l *Monitor) Faults() (faults []state.LinkFault) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, b := range l.broken {
		faults = append(faults, state.LinkFault{
			Host: b.problem.Host, Code: b.problem.Kind.Code, Problem: b.problem.Cause(), Cure: b.problem.Cure(), For: time.Since(b.since),
		})
	}
	return faults
}

// replace keeps the time at which each link that is still broken first failed.
func (l *Monitor) replace(broken []brokenLink) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, b := range broken {
		if old := slices.IndexFunc(l.broken, func(old brokenLink) bool { return old.at == b.at }); old >= 0 {
			broken[i].since = l.broken[old].since
		}
	}
	l.broken = broken
}

// Run tries the ports until ctx ends.
func (l *Monitor) Run(ctx context.Context) {
	for pause := linkInterval; wake.Sleep(ctx, pause); {
		broken := l.tryLinks(ctx)
		l.replace(broken)
		if len(broken) > 0 {
			pause = linkRetry
		} else {
			pause = linkInterval
		}
	}
}

func (l *Monitor) tryLinks(ctx context.Context) []brokenLink {
	d := l.State()
	ports := []struct {
		name   string
		number uint16
	}{{"client", d.Config.Ports.Client}, {"peer", d.Config.Ports.Peer}, {"agent", d.Config.Ports.Agent}}
	var trying sync.WaitGroup
	tried := make([]brokenLink, len(d.Config.Nodes)*len(ports))
	for i, n := range d.Config.Nodes {
		addresses := d.Addresses(n.Name)
		if n.Name == l.Host || len(addresses) == 0 {
			continue
		}
		for j, port := range ports {
			trying.Go(func() {
				at := netip.AddrPortFrom(addresses[0], port.number)
				// A stalled process is no fault of the link, and its host's report shows it.
				if err := l.Handshake(ctx, n.Name, at); err != nil && !errors.Is(err, agentapi.ErrStalled) {
					tried[i*len(ports)+j] = brokenLink{at, agentapi.BrokenLink(l.Host, n.Name, port.name, at, err), time.Now()}
				}
			})
		}
	}
	trying.Wait()
	return slices.DeleteFunc(tried, func(b brokenLink) bool { return b.problem.Kind == nil })
}
