package gateway

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync/atomic"
	"syscall"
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

var errForeign = errors.New("it is of another cluster")

// target is one address that may hold a member. The router's lock guards it.
type target struct {
	address     netip.Addr
	local       bool
	stopProbing context.CancelFunc
	timing      timing.Profile
	// lifetime ends, and is replaced, when the connections to the target are cut.
	lifetime context.Context
	cut      context.CancelFunc
	used     bool
	// open counts its connections, and arrivals those that were made since it was last asked to shed them.
	open     atomic.Int32
	arrivals int
	shedAt   time.Time

	usable, leads, slow bool
	usableSince         time.Time
	passedAt            time.Time
	leaderlessAt        time.Time
	problem             string
	// closed means that its port refuses connections, as that of a member does while it drains.
	closed bool
}

func (t *target) failureLimit() time.Duration {
	if t.closed {
		return drainingLimit
	}
	return t.timing.Silent()
}

func (r *router) watch(ctx context.Context, t *target) {
	for seen := wake.Epoch(0); ctx.Err() == nil; {
		demand := r.demand.Epoch()
		probing, cancel := context.WithTimeout(ctx, longPollWait+t.timing.MemberReport())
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
	leaderless := err == nil && !s.HasLeader
	if s.Timing != "" {
		t.timing = timing.Of(s.Timing)
	}
	if err == nil {
		t.slow = s.Slow
	}
	switch {
	case err != nil:
	case !r.route.Cluster.Follows(s.Cluster) && !r.yieldsTo(s):
		err = fmt.Errorf("%w, %s, and this gateway follows %s", errForeign, s.Cluster.ID, r.route.Cluster.ID)
	case leaderless:
		err = errors.New("it has no leader")
	case !s.Fresh:
		err = errors.New("it cannot prove that it is current")
		// A member that is only slow keeps its clients, whose writes in flight would otherwise fail.
		if proved := time.Now().Add(-s.ProvedAgo); s.ProvedAgo > 0 && proved.After(t.passedAt) {
			t.passedAt = proved
		}
	}
	if !leaderless {
		t.leaderlessAt = time.Time{}
	} else if t.leaderlessAt.IsZero() {
		t.leaderlessAt = time.Now()
	}
	if err != nil {
		t.fail(err)
		return false
	}
	if !t.usable {
		t.usableSince = time.Now()
		klog.InfoS("A member is usable", "address", t.address)
		r.changed.Notify()
	}
	t.usable, t.leads, t.passedAt, t.problem = true, s.Leads, time.Now(), ""
	r.updateRoute(s)
	return true
}

func (t *target) fail(err error) {
	problem := agentapi.StableError(err).Error()
	if t.usable || t.problem != problem && (klog.V(1).Enabled() || errors.Is(err, errForeign)) {
		klog.InfoS("A member is not usable", "address", t.address, "reason", problem)
	}
	t.usable, t.problem, t.closed = false, problem, errors.Is(err, syscall.ECONNREFUSED)
}

// markUnusable skips a target until it passes its next probe.
func (r *router) markUnusable(t *target, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	t.fail(err)
}
