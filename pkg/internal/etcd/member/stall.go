package member

import (
	"context"
	"net/netip"
	"time"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state/timing"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

// This file has a member that stands still, as with a hung disk, send all its clients to the members that serve.

// The member counts its looks, and not the time, so that a freeze of its process does not count as a stall.
const (
	looksPerElection = 4
	// stillLooks is longer than the pause between two proofs.
	stillLooks = 6
	// betterLooks keeps the clients with a member that recovers just after the others, when all had stalled.
	betterLooks = 4
)

// position is what changes as long as a member works. One that is only busy still applies writes, and keeps its clients,
// who would otherwise make the next member as busy.
type position struct {
	applied  uint64
	provedAt time.Time
}

// stall counts the looks since a member last moved, and those in a row at which another member served.
type stall struct {
	at            position
	still, better int
}

// look reports whether the clients should leave. It calls anotherServes only while the member stands still.
func (s *stall) look(at position, anotherServes func() bool) bool {
	if s.still++; at != s.at {
		*s = stall{at: at}
	}
	if s.better++; s.still < stillLooks || !anotherServes() {
		s.better = 0
	}
	return s.better >= betterLooks
}

func (m *member) followStalls(ctx context.Context) {
	profile := timing.Of(m.settings.Timing)
	interval := profile.Election / looksPerElection
	for s, slept := (stall{}), time.Now(); wake.Sleep(ctx, interval); slept = time.Now() {
		m.strain.look(time.Since(slept)-interval, m.etcd.AppliedIndex(), m.etcd.CommittedIndex())
		// A member that has noticed the loss of its leader is not waiting for its log.
		if s.still >= stillLooks-1 && m.etcd.Lead() != 0 && m.openPort() != nil {
			m.strain.tryDisk()
		}
		var other netip.Addr
		anotherServes := func() bool {
			if m.openPort() != nil {
				other = m.servingPeer(ctx, profile.MemberReport())
			}
			return other.IsValid()
		}
		if s.look(position{m.etcd.AppliedIndex(), m.prover.latest().passedAt}, anotherServes) {
			m.withdraw(ctx, other)
			s = stall{}
		}
	}
}

// serves answers a stalled member's question.
func (m *member) serves(ctx context.Context, _ rpc.None) (bool, error) {
	return m.prover.prove(ctx) && m.openPort() != nil, nil
}

// servingPeer returns the first other voter that proves that it serves, if there is one.
func (m *member) servingPeer(ctx context.Context, limit time.Duration) netip.Addr {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var others []agentapi.Contact
	for _, v := range m.members() {
		if !v.Learner && v.ID != api.ID(m.etcd.MemberID()) && v.Address.IsValid() {
			others = append(others, agentapi.Contact{Where: v.Address.String()})
		}
	}
	for answer := range agentapi.AskAll(ctx, m.peers, others, agentapi.Serves, rpc.None{}) {
		if answer.Err == nil && answer.Reply {
			address, _ := netip.ParseAddr(answer.From.Where)
			return address
		}
	}
	return netip.Addr{}
}

// withdraw drains the client port, which opens again as soon as the member passes a proof. The witness writes the history,
// because this member cannot.
func (m *member) withdraw(ctx context.Context, witness netip.Addr) {
	clients := m.openPort().CountClients()
	klog.InfoS("The member has stalled while others serve, and sends its clients away", "connections", clients)
	if clients > 0 {
		move := state.Move{Time: time.Now().UTC(), From: m.host.Address, Reason: state.MoveStalled, Connections: clients}
		go func() {
			ctx, cancel := context.WithTimeout(ctx, timing.Of(m.settings.Timing).Stalled())
			defer cancel()
			if err := agentapi.Moved.Send(ctx, m.peers.ToAny(witness.String()), move); err != nil {
				klog.InfoS("The history will lack this move", "reason", err)
			}
		}()
	}
	m.closePort(0)
}
