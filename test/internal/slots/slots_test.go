package slots

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/procfs"
)

func TestAPoolAdmitsNoMoreThanItsSizeAndEveryTestInTheEnd(t *testing.T) {
	p := pool{dir: t.TempDir(), size: 3}
	var held atomic.Int64
	var tests sync.WaitGroup
	for i := range 10 {
		tests.Go(func() {
			t.Run(fmt.Sprint(i), func(t *testing.T) {
				count := 1 + i%2
				p.take(t, count)
				defer held.Add(int64(-count))
				if now := held.Add(int64(count)); now > int64(p.size) {
					t.Errorf("%d slots are held in a pool of %d", now, p.size)
				}
				// This gives the others time to take a slot that they should not get.
				time.Sleep(pollInterval)
			})
		})
	}
	tests.Wait()
}

func TestASpareSlotIsOnlyForIdleCores(t *testing.T) {
	idle := false
	p := pool{dir: t.TempDir(), size: 1, spare: 1, idle: func() bool { return idle }}
	for i, step := range []struct{ idle, fits bool }{{false, true}, {false, false}, {true, true}, {true, false}} {
		idle = step.idle
		if got := p.tryTake(t, 1); got != step.fits {
			t.Fatalf("step %d, %+v: it fits: %t", i, step, got)
		}
	}
}

func TestWorkAtALowPriorityCountsAsUnusedCores(t *testing.T) {
	before := procfs.CPUStat{User: 100, Idle: 900}
	after := procfs.CPUStat{User: 104, System: 1, Iowait: 1, Nice: 1, Idle: 901}
	if got := unusedShare(before, after); got != 0.25 {
		t.Errorf("got %v, want a quarter", got)
	}
}

func TestASubtestSharesOnlyItsOwnParentsSlots(t *testing.T) {
	holders.Store("TestA/b", true)
	defer holders.Delete("TestA/b")
	for test, want := range map[string]bool{"TestA/b": true, "TestA/b/c": true, "TestA": false, "TestA/bc": false} {
		if got := holds(test); got != want {
			t.Errorf("%s holds slots: got %t, want %t", test, got, want)
		}
	}
}
