package agent

import (
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/wire"
)

const (
	// maxStatusAge bounds what no announcement covers: a host that died without a word.
	maxStatusAge = 1200 * time.Millisecond
	// maxStatusWaiters is how many callers may wait for a direct read before more are shed.
	maxStatusWaiters = 64
)

// statusCache makes kube-apiserver's trade-off: serve from the cache when it is provably fresh,
// else read directly so that an operator can always debug, but once for all callers, and shed the rest.
// The control loop fills it, and never reads it.
type statusCache struct {
	host     string
	news     *wake.Signal
	observe  func() plan.Observation
	outcomes *prometheus.CounterVec

	mu      sync.Mutex
	latest  func() api.Status
	epoch   wake.Epoch
	at      time.Time
	reading chan struct{}
	waiters int
}

func newStatusCache(host string, news *wake.Signal, observe func() plan.Observation, registry prometheus.Registerer) *statusCache {
	c := &statusCache{host: host, news: news, observe: observe}
	c.outcomes = promauto.With(registry).NewCounterVec(prometheus.CounterOpts{
		Name: "etcdpivot_status_requests_total",
		Help: "Status requests by outcome: cached, direct (began a read), shared (joined one), shed or starting (both answered 429).",
	}, []string{"outcome"})
	for _, outcome := range []string{"cached", "direct", "shared", "shed", "starting"} {
		c.outcomes.WithLabelValues(outcome)
	}
	return c
}

// store takes an observation that began at the given epoch of news.
func (c *statusCache) store(o plan.Observation, epoch wake.Epoch) {
	now := time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	if epoch < c.epoch {
		return
	}
	c.epoch, c.at = epoch, now
	c.latest = sync.OnceValue(func() api.Status {
		status := o.Status()
		status.ObservedBy, status.ObservedAt = c.host, now.UTC()
		return status
	})
}

func (c *statusCache) get(ctx context.Context) (api.Status, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	outcome := "shared"
	switch {
	case c.latest != nil && c.epoch == c.news.Epoch() && time.Since(c.at) < maxStatusAge:
		c.outcomes.WithLabelValues("cached").Inc()
		return c.latest(), nil
	case c.waiters >= maxStatusWaiters:
		c.outcomes.WithLabelValues("shed").Inc()
		return api.Status{}, fail.Busy.Errorf("%s has too many status requests waiting", c.host)
	case c.reading == nil:
		outcome, c.reading = "direct", make(chan struct{})
		go c.read()
	}
	c.outcomes.WithLabelValues(outcome).Inc()

	read := c.reading
	c.waiters++
	c.mu.Unlock()
	select {
	case <-read:
	case <-ctx.Done():
	}
	c.mu.Lock()
	if c.waiters--; ctx.Err() != nil {
		return api.Status{}, ctx.Err()
	}
	return c.latest(), nil
}

func (c *statusCache) read() {
	epoch := c.news.Epoch()
	c.store(c.observe(), epoch)
	c.mu.Lock()
	defer c.mu.Unlock()
	close(c.reading)
	c.reading = nil
}

// observe is shared by many callers, so it ends with none of them. Its calls have their own time-outs.
func (a *Agent) observe() plan.Observation {
	return a.observer.Observe(context.Background(), wire.ReportRequest{})
}

// Status is the cluster as this host sees it.
func (a *Agent) Status(ctx context.Context) (api.Status, error) {
	a.mu.Lock()
	judged := a.judged
	a.mu.Unlock()
	if !judged {
		a.status.outcomes.WithLabelValues("starting").Inc()
		return api.Status{}, fail.Busy.Errorf("%s is starting", a.Name())
	}
	return a.status.get(ctx)
}
