package gateway

import (
	"context"
	"time"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

// This file moves clients to a better member. The gateway cannot write into their TLS connections, so it asks
// their present member to send them a GOAWAY.

// steadyFor is how long a member must have been usable before clients are moved to it.
const steadyFor = 5 * time.Second

// standing says how good a place the member is for this host's clients.
func (t *target) standing() (standing int) {
	if !t.slow {
		standing += 2
	}
	if t.local {
		standing++
	}
	return standing
}

// shouldShedTo reports whether the member has clients that would be better off with best. The lock is held.
func (t *target) shouldShedTo(best *target) bool {
	return best != nil && best.standing() > t.standing() && t.arrivals > 0 && t.open.Load() > 0 && !t.closed &&
		time.Since(best.usableSince) > steadyFor && time.Since(t.shedAt) > steadyFor
}

func (r *router) shed(ctx context.Context, from, to *target) {
	ctx, cancel := context.WithTimeout(ctx, steadyFor)
	defer cancel()
	if agentapi.Shed.Send(ctx, r.client.ToAny(from.address.String()), rpc.None{}) == nil {
		klog.InfoS("Moving the clients to a better member", "from", from.address, "to", to.address)
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	from.arrivals++
}
