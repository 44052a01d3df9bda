package controller

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestDeadHostIsWaitedForOnlyOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p probe[int]
		var alive, recovered atomic.Bool
		ask := func() (time.Duration, error) {
			began := time.Now()
			_, err := p.ask(t.Context(), time.Second, func(ctx context.Context) (int, error) {
				if !alive.Load() {
					<-ctx.Done()
				}
				return 0, ctx.Err()
			}, func() { recovered.Store(true) })
			return time.Since(began), err
		}
		if waited, err := ask(); waited != time.Second || err == nil {
			t.Errorf("the first call: %s, %v", waited, err)
		}
		alive.Store(true)
		if waited, err := ask(); waited != 0 || err == nil {
			t.Errorf("the second call: %s, %v", waited, err)
		}
		synctest.Wait()
		if _, err := ask(); err != nil || !recovered.Load() {
			t.Errorf("after the retry in the background: %v, and recovery was signalled: %t", err, recovered.Load())
		}
	})
}
