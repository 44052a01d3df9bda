package wake_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
)

func TestWait(t *testing.T) {
	for _, tc := range []struct {
		name  string
		event func(s *wake.Signal, cancel func())
		took  time.Duration
		alive bool
	}{
		{"a change before the wait is not missed", func(s *wake.Signal, _ func()) { s.Notify() }, 0, true},
		{"a change wakes all", func(s *wake.Signal, _ func()) { time.AfterFunc(time.Second, s.Notify) }, time.Second, true},
		{"the limit", func(*wake.Signal, func()) {}, time.Minute, true},
		{"the context ends", func(_ *wake.Signal, cancel func()) { time.AfterFunc(time.Second, cancel) }, time.Second, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			var s wake.Signal
			s.Notify() // An earlier change wakes no one.
			epoch, start := s.Epoch(), time.Now()
			tc.event(&s, cancel)
			var waiters sync.WaitGroup
			for range 3 {
				waiters.Go(func() {
					if alive := s.Wait(ctx, epoch, time.Minute); alive != tc.alive || time.Since(start) != tc.took {
						t.Errorf("%s: got %t after %s", tc.name, alive, time.Since(start))
					}
				})
			}
			waiters.Wait()
		})
	}
}

func TestSleepEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		start := time.Now()
		if first, second := wake.Sleep(ctx, 2*time.Second), wake.Sleep(ctx, 2*time.Second); !first || second || time.Since(start) != 3*time.Second {
			t.Errorf("got %t, %t after %s", first, second, time.Since(start))
		}
	})
}
