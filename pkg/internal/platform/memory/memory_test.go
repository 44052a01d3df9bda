package memory

import (
	"math"
	"runtime"
	"runtime/debug"
	"testing"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

const mib = 1 << 20

var garbage []byte

func TestTheLimitIsTheShareUnlessTheLiveHeapNeedsMore(t *testing.T) {
	t.Setenv("GOMEMLIMIT", "")
	g := governor{readLimit: memlimit.Limit(100 * mib)}
	g.confine(Member)
	if limit := debug.SetMemoryLimit(-1); limit != 66*mib || g.currentBudget() != limit {
		t.Fatalf("Go's limit is %d and the budget %d, want 66 MiB", limit, g.currentBudget())
	}
	collectUntil := func(what string, done func(limit int64) bool) {
		t.Helper()
		// The deadline only ends a test that hangs.
		for deadline := time.Now().Add(time.Minute); !done(debug.SetMemoryLimit(-1)); runtime.GC() {
			if time.Now().After(deadline) {
				t.Fatalf("the limit stays at %d %s", debug.SetMemoryLimit(-1), what)
			}
		}
	}

	live := make([]byte, 128*mib)
	collectUntil("with a larger heap", func(limit int64) bool { return limit >= 160*mib })
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for range 256 {
		garbage = make([]byte, mib)
	}
	runtime.ReadMemStats(&after)
	// A limit below the live heap costs about one collection for each allocation.
	if collections := after.NumGC - before.NumGC; collections > 32 {
		t.Errorf("256 MiB of garbage took %d collections", collections)
	}
	if g.currentBudget() != 66*mib {
		t.Errorf("the budget has moved to %d", g.currentBudget())
	}
	runtime.KeepAlive(live)
	collectUntil("after the heap has shrunk", func(limit int64) bool { return limit == 66*mib })

	g.mu.Lock()
	g.readLimit, g.readAt = func() (uint64, error) { return 0, memlimit.ErrNoLimit }, time.Time{}
	g.mu.Unlock()
	collectUntil("after the cgroup's is gone", func(limit int64) bool { return limit == math.MaxInt64 })
}

func TestTheUsersOwnLimitStays(t *testing.T) {
	t.Setenv("GOMEMLIMIT", "off")
	before := debug.SetMemoryLimit(-1)
	g := governor{readLimit: memlimit.Limit(100 * mib)}
	g.confine(Member)
	if limit := debug.SetMemoryLimit(-1); limit != before || g.currentBudget() != before {
		t.Errorf("the limit is %d and the budget %d, want %d", limit, g.currentBudget(), before)
	}
}
