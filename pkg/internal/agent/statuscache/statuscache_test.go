package statuscache

import (
	"context"
	"errors"
	"maps"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"

	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
)

// watched is a cache whose reads take a second of synctest's clock. The config's version says which read a status is from.
type watched struct {
	*Cache
	t        *testing.T
	registry *prometheus.Registry
	reads    atomic.Uint64
}

func numbered(n uint64) (o view.Observation) {
	o.State.Config.ResourceVersion = n
	return o
}

func withCache(t *testing.T, test func(*testing.T, *watched)) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	synctest.Test(t, func(t *testing.T) {
		c := &watched{t: t, registry: prometheus.NewRegistry()}
		c.Cache = New("cp-1", &wake.Signal{}, func() view.Observation {
			n := c.reads.Add(1)
			time.Sleep(time.Second)
			return numbered(n)
		}, c.registry)
		test(t, c)
	})
}

func (c *watched) gives(read uint64) {
	c.t.Helper()
	if status, err := c.Get(c.t.Context(), false); err != nil || status.ResourceVersion != read || status.ObservedBy != "cp-1" {
		c.t.Errorf("got read %d by %q (%v), want read %d by cp-1", status.ResourceVersion, status.ObservedBy, err, read)
	}
}

type outcomes map[string]float64

func (c *watched) counted(reads uint64, want outcomes) {
	c.t.Helper()
	families, err := c.registry.Gather()
	if err != nil {
		c.t.Fatal(err)
	}
	got := outcomes{}
	for _, m := range families[0].GetMetric() {
		if n := m.GetCounter().GetValue(); n > 0 {
			got[m.GetLabel()[0].GetValue()] = n
		}
	}
	if !maps.Equal(got, want) || c.reads.Load() != reads {
		c.t.Errorf("got %v from %d reads, want %v from %d", got, c.reads.Load(), want, reads)
	}
}

func TestStatusIsCachedUntilNewsOrAge(t *testing.T) {
	withCache(t, func(_ *testing.T, c *watched) {
		c.gives(1)
		time.Sleep(maxStatusAge - time.Nanosecond)
		c.gives(1)
		time.Sleep(time.Nanosecond)
		c.gives(2)
		c.clusterChanged.Notify()
		c.gives(3)
		c.counted(3, outcomes{"direct": 3, "cached": 1})
	})
}

func TestNewsDuringAReadKeepsItOutOfTheCache(t *testing.T) {
	withCache(t, func(_ *testing.T, c *watched) {
		time.AfterFunc(time.Second/2, c.clusterChanged.Notify)
		c.gives(1)
		c.gives(2)
		c.counted(2, outcomes{"direct": 2})
	})
}

func TestTheLoopFillsTheCacheButNeverWithSomethingOlder(t *testing.T) {
	withCache(t, func(_ *testing.T, c *watched) {
		before := c.clusterChanged.Epoch()
		c.clusterChanged.Notify()
		c.Put(numbered(8), c.clusterChanged.Epoch(), time.Now())
		c.Put(numbered(7), before, time.Now())
		c.gives(8)
		c.counted(0, outcomes{"cached": 1})
	})
}

func TestManyCallersShareOneReadAndTheRestAreShed(t *testing.T) {
	withCache(t, func(t *testing.T, c *watched) {
		var callers sync.WaitGroup
		for range maxStatusWaiters {
			callers.Go(func() { c.gives(1) })
		}
		synctest.Wait()
		if _, err := c.Get(t.Context(), false); !fail.Busy.Is(err) {
			t.Errorf("one caller too many got %v", err)
		}
		callers.Wait()
		c.clusterChanged.Notify()
		c.gives(2)
		c.counted(2, outcomes{"direct": 2, "shared": maxStatusWaiters - 1, "shed": 1})
	})
}

func TestAReadOutlivesTheCallerThatBeganIt(t *testing.T) {
	withCache(t, func(t *testing.T, c *watched) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if _, err := c.Get(ctx, false); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("the caller that gave up got %v", err)
		}
		c.gives(1)
		c.counted(1, outcomes{"direct": 1, "shared": 1})
	})
}

func TestACallerDoesNotShareAReadFromBeforeTheNews(t *testing.T) {
	withCache(t, func(_ *testing.T, c *watched) {
		go c.gives(1)
		time.Sleep(time.Second / 2)
		c.clusterChanged.Notify()
		c.gives(2)
	})
}

func TestAFreshStatusIsOfAReadThatBeganAfterTheCall(t *testing.T) {
	withCache(t, func(t *testing.T, c *watched) {
		go c.gives(1)
		time.Sleep(time.Second / 2)
		for want := uint64(2); want <= 3; want++ {
			if status, err := c.Get(t.Context(), true); err != nil || status.ResourceVersion != want {
				t.Errorf("got read %d (%v), want read %d", status.ResourceVersion, err, want)
			}
		}
	})
}
