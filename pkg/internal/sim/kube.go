package main

import (
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// lease ends the assignment of a publisher that no leader calls.
const lease = 10 * time.Second

// kube is the Kubernetes API. The objects are one value: their order is pkg/hostetcd's affair, not the planner's.
type kube struct {
	down    bool
	objects *state.EndpointSet
}

type publisher struct {
	state.Publisher
	renewedAt time.Duration
}

func (p *publisher) state(now time.Duration) state.Publisher {
	if now-p.renewedAt > lease {
		p.Assigned, p.Published = nil, nil
	}
	return p.Publisher
}

func (p *publisher) renew(now time.Duration) {
	p.state(now)
	p.renewedAt = now
}

func (w *world) assign(h *node, roster *state.EndpointSet) {
	p := &h.publisher
	p.Assigned, p.Published, p.renewedAt = roster, nil, w.now
}

// publish is one round of the host's publisher.
func (w *world) publish(h *node) {
	p := &h.publisher
	roster := p.state(w.now).Assigned
	switch {
	case !h.desired.Config.Publish.On():
		p.Publisher = state.Publisher{Assigned: roster}
	case !h.access || w.kube.down:
		p.Publisher = state.Publisher{Assigned: roster, Problem: "no access"}
	case !w.writable() && roster != nil && !roster.Equal(w.kube.objects):
		// The refusal takes a round trip, in which the loop gets on with other steps.
		if w.idle {
			p.Publisher = state.Publisher{Assigned: roster, Problem: "no space"}
		}
	default:
		p.Publisher = state.Publisher{Assigned: roster, Published: roster, Ready: true}
		if roster != nil {
			w.kube.objects = roster
		}
	}
}
