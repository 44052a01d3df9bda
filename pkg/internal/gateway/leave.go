package gateway

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

// This file takes clients off a member. The gateway cannot write into their TLS connections. So it asks a member that
// answers to send them a GOAWAY, which fails no call, and cuts them off only from a member that does not.

const (
	// steadyFor is how long a member must have been usable before clients are moved to it.
	steadyFor = 5 * time.Second
	// recoveryGrace is how long the others may take to recover after the first member has, when all had stalled.
	recoveryGrace = 2 * time.Second
	// knocks is how many connections to a machine must go unanswered. One lost packet proves nothing.
	knocks = 4
	// tellAttempts bounds the offers of one move, because the previous release never accepts it.
	tellAttempts = 5
)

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

// whyLeave says why the member's clients should leave now, or is empty. The lock is held.
func (r *router) whyLeave(t *target, now time.Time) state.MoveReason {
	if t.open.Load() == 0 {
		return ""
	}
	var elsewhere time.Duration
	for _, other := range r.targets {
		if other != t && other.usable() {
			elsewhere = max(elsewhere, now.Sub(other.usableSince))
		}
	}
	silent, unproven := now.Sub(t.answeredAt), now.Sub(t.passedAt)
	switch {
	case errors.Is(t.failure, errForeign) && unproven > t.timing.Silent() && elsewhere > retryPause:
		return state.MoveOtherCluster
	case t.unreachable && !t.usable() && elsewhere > retryPause:
		return state.MoveUnreachable
	case silent > t.timing.Stalled() && elsewhere > recoveryGrace:
		return state.MoveFrozen
	case t.arrivals == 0 || !t.answers() || now.Sub(t.shedAt) < retryPause:
		return ""
	case errors.Is(t.failure, errLeaderless) && now.Sub(t.leaderlessAt) > t.timing.Leaderless():
		// The watches then wait at the gateway, where etcd cannot end them, until a member is usable.
		return state.MoveLeaderless
	case unproven > t.timing.Stalled() && elsewhere > steadyFor:
		// Until then it may just be busy with these clients, who would only make the next member as busy.
		return state.MoveBehind
	}
	switch best := r.best(); {
	case best == nil || best.standing() <= t.standing() || min(now.Sub(best.usableSince), now.Sub(t.shedAt)) <= steadyFor:
		return ""
	case t.slow && !best.slow:
		return state.MoveSlow
	}
	return state.MoveHome
}

// leave cuts or sheds the member's connections. The lock is held.
func (r *router) leave(ctx context.Context, running *sync.WaitGroup, t *target, why state.MoveReason, now time.Time) {
	move := state.Move{Time: time.Now().UTC(), From: t.address, Reason: why, Connections: int(t.open.Load())}
	t.shedAt, t.arrivals = now, 0
	if !why.Cuts() {
		running.Go(func() { r.shed(ctx, t, move) })
		return
	}
	klog.InfoS("Cutting the connections to a member", "address", t.address, "reason", why, "connections", move.Connections)
	t.cut()
	t.session = newSession(ctx)
	r.noteMove(move)
}

func (r *router) shed(ctx context.Context, from *target, move state.Move) {
	ctx, cancel := context.WithTimeout(ctx, steadyFor)
	defer cancel()
	switch err := agentapi.Shed.Send(ctx, r.client.ToAny(from.address.String()), rpc.None{}); {
	case err == nil:
		klog.InfoS("Moving the clients off a member", "address", from.address, "reason", move.Reason, "connections", move.Connections)
		r.noteMove(move)
	case !fail.Stale.Is(err):
		r.mu.Lock()
		defer r.mu.Unlock()
		from.arrivals++
	}
}

// knock finds out whether the machine of a silent member is there.
func (r *router) knock(ctx context.Context, t *target, limit time.Duration) {
	answers := machineAnswers(ctx, netip.AddrPortFrom(t.address, r.port), limit)
	r.mu.Lock()
	defer r.mu.Unlock()
	t.knocking, t.unreachable = false, !answers && !t.answers()
	if answers {
		t.heardAt = r.clock.now()
	}
	r.changed.Notify()
}

// machineAnswers reports whether a connection is accepted or refused, as the kernel does even for a frozen process.
// The attempts overlap, and each has its own pause, so that neither a long round trip nor a freeze of the gateway fails all.
func machineAnswers(ctx context.Context, at netip.AddrPort, limit time.Duration) bool {
	waiting, answered := context.WithCancel(ctx)
	defer answered()
	for range knocks {
		go func() {
			conn, err := new(net.Dialer).DialContext(waiting, "tcp", at.String())
			if err == nil {
				_ = conn.Close()
			}
			if err == nil || errors.Is(err, syscall.ECONNREFUSED) {
				answered()
			}
		}()
		if !wake.Sleep(waiting, limit/knocks) {
			return true
		}
	}
	return false
}

// noteMove drops the move if many wait already.
func (r *router) noteMove(move state.Move) {
	select {
	case r.moves <- move:
	default:
	}
}

// tellMoves has a member count each move and write it to the history, since the gateway has no port for metrics.
func (r *router) tellMoves(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case move := <-r.moves:
			for attempts := 0; attempts < tellAttempts && wake.Sleep(ctx, retryPause); {
				r.mu.Lock()
				to := r.best()
				r.mu.Unlock()
				if to == nil {
					continue
				}
				if attempts++; r.tell(ctx, to, move) == nil {
					break
				}
			}
		}
	}
}

func (r *router) tell(ctx context.Context, to *target, move state.Move) error {
	ctx, cancel := context.WithTimeout(ctx, steadyFor)
	defer cancel()
	return agentapi.Moved.Send(ctx, r.client.ToAny(to.address.String()), move)
}
