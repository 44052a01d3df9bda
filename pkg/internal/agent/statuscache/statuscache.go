// Package statuscache answers requests for the cluster's status without letting them load the cluster.
package statuscache

import (
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/status"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
)

const (
	// maxStatusAge bounds what no announcement covers: a host that died without a word.
	maxStatusAge = 1200 * time.Millisecond
	// maxStatusWaiters is how many callers may wait for a direct read before more are shed.
	maxStatusWaiters = 64
)

// Cache makes kube-apiserver's trade-off: serve from the cache when it is provably fresh,
// else read directly so that an operator can always debug, but once for all callers, and shed the rest.
// The control loop fills it, and never reads it.
type Cache struct {
	host           string
	clusterChanged *wake.Signal
	observe        func() view.Observation
	outcomes       *prometheus.CounterVec

	mu     sync.Mutex
	latest func() api.Status
	epoch  wake.Epoch
	// began and at are when the latest observation began and ended.
	began, at time.Time
	reading   chan struct{}
	waiters   int
}

// New returns a cache that calls observe for a direct read, and is outdated by each signal of clusterChanged.
func New(host string, clusterChanged *wake.Signal, observe func() view.Observation, registry prometheus.Registerer) *Cache {
	c := &Cache{host: host, clusterChanged: clusterChanged, observe: observe}
	c.outcomes = promauto.With(registry).NewCounterVec(prometheus.CounterOpts{
		Name: "etcdpivot_status_requests_total",
		Help: "Status requests by outcome: cached, direct (began a read), shared (joined one), shed or starting (both answered 429).",
	}, []string{"outcome"})
	for _, outcome := range []string{"cached", "direct", "shared", "shed", "starting"} {
		c.outcomes.WithLabelValues(outcome)
	}
	return c
}

// Put takes an observation that began at that epoch of clusterChanged, and at that time.
func (c *Cache) Put(o view.Observation, epoch wake.Epoch, began time.Time) {
	now := time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	if epoch < c.epoch || epoch == c.epoch && began.Before(c.began) {
		return
	}
	c.epoch, c.began, c.at = epoch, began, now
	c.latest = sync.OnceValue(func() api.Status {
		observed := status.Of(o)
		observed.ObservedBy, observed.ObservedAt = c.host, now.UTC()
		return observed
	})
}

// Get returns a status that is no older than the last change, and if fresh is set, than the call.
func (c *Cache) Get(ctx context.Context, fresh bool) (api.Status, error) {
	epoch, called := c.clusterChanged.Epoch(), time.Now()
	current := func() bool { return c.latest != nil && c.epoch >= epoch && (!fresh || !c.began.Before(called)) }
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case current() && time.Since(c.at) < maxStatusAge:
		c.outcomes.WithLabelValues("cached").Inc()
		return c.latest(), nil
	case c.waiters >= maxStatusWaiters:
		c.outcomes.WithLabelValues("shed").Inc()
		return api.Status{}, fail.Busy.Errorf("%s has too many status requests waiting", c.host)
	case c.reading == nil:
		c.outcomes.WithLabelValues("direct").Inc()
	default:
		c.outcomes.WithLabelValues("shared").Inc()
	}
	c.waiters++
	defer func() { c.waiters-- }()
	// A read that is under way may have begun too early, and then the next is waited for.
	for {
		if c.reading == nil {
			c.reading = make(chan struct{})
			go c.read()
		}
		read := c.reading
		c.mu.Unlock()
		select {
		case <-read:
		case <-ctx.Done():
		}
		c.mu.Lock()
		if ctx.Err() != nil {
			return api.Status{}, ctx.Err()
		} else if current() {
			return c.latest(), nil
		}
	}
}

func (c *Cache) read() {
	epoch, began := c.clusterChanged.Epoch(), time.Now()
	c.Put(c.observe(), epoch, began)
	c.mu.Lock()
	defer c.mu.Unlock()
	close(c.reading)
	c.reading = nil
}

// Starting counts and returns the refusal of a host that has not yet looked at its data.
func (c *Cache) Starting() error {
	c.outcomes.WithLabelValues("starting").Inc()
	return fail.Busy.Errorf("%s is starting", c.host)
}
