package remote

import (
	"sync"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
)

// pin records the one cluster that a bundle's commands may talk to. In a host's bundle, the agent writes it.
type pin struct {
	dir bundle.Dir
	// remembers is set for the admin bundle, which no agent keeps current.
	remembers bool

	mu     sync.Mutex
	stored state.Pin
}

func readPin(b *bundle.Bundle) (*pin, error) {
	stored, err := b.PinFile().ReadOrZero()
	if known := b.State.Cluster; known.Known() && known.Lineage != stored.Lineage {
		stored = state.Pin{Lineage: known.Lineage}
	}
	return &pin{dir: b.Dir, remembers: b.HostName == "", stored: stored}, err
}

func (p *pin) lineage() api.ID {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stored.Lineage
}

// wouldTake reports whether s would pin its cluster. An incomplete install is not pinned, because it may be started over.
func (p *pin) wouldTake(s state.StatusReply) bool {
	return p.remembers && p.lineage() == 0 && s.Lineage != 0 && s.Stage == api.StageComplete
}

// take stores the cluster's identity and its hosts' current addresses.
func (p *pin) take(s state.StatusReply) {
	if !p.wouldTake(s) && (!p.remembers || p.lineage() == 0 || p.lineage() != s.Lineage) {
		return
	}
	next := state.Pin{Lineage: s.Lineage}
	for _, m := range s.Members {
		next.Hosts = append(next.Hosts, state.PinnedHost{Name: m.Name, Address: m.Address})
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stored = next
	// A read-only bundle cannot store the pin, and must still work.
	if err := p.dir.PinFile().Write(next); err != nil {
		klog.V(1).InfoS("Cannot remember the cluster in the bundle", "reason", err)
	}
}

// explain adds the cure to a host's refusal of a call that was meant for another cluster.
func (p *pin) explain(from agentapi.Contact, refusal error) error {
	return fail.Unsafe.Errorf("%s answers, but %w; name a host of this bundle's cluster with --join, or if the cluster was installed anew with the same keys, move %s away",
		from, refusal, p.dir.Path(bundle.StateDir))
}
