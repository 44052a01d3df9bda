package publisher

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func TestARoundThatHangsIsReportedAndHoldsNothingUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// A blocked system call would stop this test's clock, so the round hangs at its first read of the config.
		var began atomic.Bool
		unblock := make(chan struct{})
		defer close(unblock)
		p := New("/mnt/nfs/kubeconfig", "", func() api.Cluster {
			if !began.Swap(true) {
				<-unblock
			}
			return api.Cluster{Publish: api.Publish{Enabled: new(false)}}
		}, func() {})
		endpoints := &state.EndpointSet{}
		p.Assign(endpoints)
		p.recordResult(state.Publisher{Ready: true, Published: endpoints}, endpoints)

		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		var stopped atomic.Bool
		go func() {
			p.Run(ctx)
			stopped.Store(true)
		}()
		synctest.Wait()
		for range 60 {
			p.Renew()
			time.Sleep(time.Second)
		}
		if s := p.State(); s.Ready || s.Published != nil || s.Assigned != endpoints || !strings.Contains(s.Problem, "/mnt/nfs/kubeconfig") {
			t.Fatalf("the state is %+v", s)
		}
		if err := p.Withdraw(ctx); err == nil || !strings.Contains(err.Error(), "/mnt/nfs/kubeconfig") {
			t.Errorf("a withdrawal gives %v", err)
		}
		stop()
		if time.Sleep(5 * time.Second); !stopped.Load() {
			t.Error("the publisher keeps its agent from stopping")
		}
	})
}
