package gateway

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state/timing"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
)

const (
	// longPollWait is how long a member holds a probe open, waiting for a change, before it runs its freshness proof.
	longPollWait = 500 * time.Millisecond
	// A member that fails is asked again this often, and sooner while a connection waits.
	retryPause, urgentPause = 500 * time.Millisecond, 10 * time.Millisecond
)

// These fail the probe of a member that answers it.
var (
	errForeign    = errors.New("it is of another cluster")
	errLeaderless = errors.New("it has no leader")
	errBehind     = errors.New("it cannot prove that it is current")
)

var errNoAnswer = errors.New("no answer")

// target is one address that may hold a member. The router's lock guards it, and its times are by the router's clock.
type target struct {
	address     netip.Addr
	local       bool
	stopProbing context.CancelFunc
	timing      timing.Profile
	*session
	// arrivals counts the connections that were made since it was last asked to shed them.
	arrivals int
	shedAt   time.Time

	// failure is why it gets no new connections.
	failure                   error
	leads, slow               bool
	usableSince, leaderlessAt time.Time
	// At passedAt it last passed a proof, at answeredAt it answered a probe, and at heardAt its machine answered at all.
	passedAt, answeredAt, heardAt time.Time
	// unreachable is the result of the last knock at its machine.
	knocking, unreachable bool
}

// session is the connections to a target since they were last cut.
type session struct {
	lifetime context.Context
	cut      context.CancelFunc
	open     atomic.Int32
}

func newSession(ctx context.Context) *session {
	s := &session{}
	s.lifetime, s.cut = context.WithCancel(ctx)
	return s
}

func (t *target) usable() bool { return t.failure == nil }

// answers reports whether a member of the cluster has answered the last probe, whatever it said.
func (t *target) answers() bool {
	return t.usable() || errors.Is(t.failure, errLeaderless) || errors.Is(t.failure, errBehind)
}

func (r *router) watch(ctx context.Context, t *target) {
	for seen := wake.Epoch(0); ctx.Err() == nil; {
		demand := r.demand.Epoch()
		// reconcile notices a late answer. Giving up on it would cost a starved member a new handshake for each probe.
		probing, cancel := context.WithTimeout(ctx, t.timing.Stalled())
		reply, err := agentapi.Probe.Call(probing, agentapi.WithRelease(r.client.ToAny(t.address.String())), seen)
		cancel()
		if seen = reply.Epoch; !r.recordProbe(t, reply, err) {
			seen = 0
			wake.Sleep(ctx, urgentPause)
			pause := retryPause
			if err == nil {
				// An election is under way, most likely, and its end should be seen soon.
				pause = retryPause / 5
			}
			r.demand.Wait(ctx, demand, pause)
		}
	}
}

// recordProbe updates the target from a probe's result, and reports whether it passed.
func (r *router) recordProbe(t *target, s state.ProbeReply, err error) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil {
		t.fail(err)
		return false
	}
	now := r.clock.now()
	t.answeredAt, t.heardAt, t.unreachable, t.slow = now, now, false, s.Slow
	if s.Timing != "" {
		t.timing = timing.Of(s.Timing)
	}
	switch {
	case !r.route.Cluster.Follows(s.Cluster) && !r.yieldsTo(s):
		err = fmt.Errorf("%w, %s, and this gateway follows %s", errForeign, s.Cluster.ID, r.route.Cluster.ID)
	case !s.HasLeader:
		if err = errLeaderless; !errors.Is(t.failure, errLeaderless) {
			t.leaderlessAt = now
		}
	case !s.Fresh:
		err = errBehind
		// The proofs of a busy member take longer than a probe waits.
		if proved := now.Add(-s.ProvedAgo); s.ProvedAgo > 0 && proved.After(t.passedAt) {
			t.passedAt = proved
		}
	}
	if err != nil {
		t.fail(err)
		return false
	}
	if !t.usable() {
		t.usableSince = now
		klog.InfoS("A member is usable", "address", t.address)
		r.changed.Notify()
	}
	t.failure, t.leads, t.passedAt = nil, s.Leads, now
	r.updateRoute(s)
	return true
}

// expire fails a probe that is overdue.
func (t *target) expire(now time.Time) {
	if t.answers() && now.Sub(t.answeredAt) > longPollWait+t.timing.MemberReport() {
		t.fail(errNoAnswer)
	}
}

func (t *target) fail(err error) {
	err = agentapi.StableError(err)
	if t.usable() || t.failure.Error() != err.Error() && (klog.V(1).Enabled() || errors.Is(err, errForeign)) {
		klog.InfoS("A member is not usable", "address", t.address, "reason", err.Error())
	}
	t.failure = err
}

// markUnusable skips a target until it passes its next probe.
func (r *router) markUnusable(t *target, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	t.fail(err)
}
