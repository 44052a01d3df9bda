// Package memory keeps a process within its share of the memory limit of its pod or unit. Go does not read that limit,
// and would let garbage grow until the kernel kills the process.
package memory

import (
	"math"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

// Share is a percentage of the limit. What no process gets is left to the page cache, from which etcd reads its data.
type Share int64

// The shares of the processes whose heaps can grow large.
const (
	Member  Share = 66
	SideJob Share = 10
)

const (
	// The heap may always grow by a quarter of what is live, and by leastHeadroom. With less room the collector would
	// run without a pause, and a member would time out everything and yet stay alive.
	headroomDivisor, leastHeadroom = 4, 8 << 20
	// rereadAfter is how soon a limit that changes under the running process is noticed.
	rereadAfter = time.Minute
)

var process = governor{readLimit: memlimit.FromCgroup}

// Confine gives this process that share, in place of any earlier one. It does nothing if the user has set GOMEMLIMIT.
func Confine(share Share) { process.confine(share) }

// Budget returns the bytes that this process should stay within, or math.MaxInt64. Go's own limit is the same, except
// while the live heap is too large for it.
func Budget() int64 { return process.currentBudget() }

type governor struct {
	readLimit func() (uint64, error)

	mu     sync.Mutex
	share  Share
	budget int64
	readAt time.Time
}

func (g *governor) confine(share Share) {
	if os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	g.mu.Lock()
	first := g.share == 0
	g.share, g.readAt = share, time.Time{}
	g.mu.Unlock()
	g.adjust()
	if first {
		afterEachCollection(g.adjust)
	}
}

func (g *governor) currentBudget() int64 {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.share == 0 {
		return debug.SetMemoryLimit(-1)
	}
	return g.budget
}

func (g *governor) adjust() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if time.Since(g.readAt) > rereadAfter {
		g.budget, g.readAt = math.MaxInt64, time.Now()
		if limit, err := g.readLimit(); err == nil {
			g.budget = int64(limit/100) * int64(g.share)
		}
	}
	debug.SetMemoryLimit(max(g.budget, leastWorkableLimit()))
}

// leastWorkableLimit is what the process holds that no collection can free, and room to allocate.
func leastWorkableLimit() int64 {
	samples := []metrics.Sample{
		{Name: "/gc/heap/live:bytes"},
		{Name: "/memory/classes/total:bytes"},
		{Name: "/memory/classes/heap/released:bytes"},
		{Name: "/memory/classes/heap/free:bytes"},
		{Name: "/memory/classes/heap/objects:bytes"},
	}
	metrics.Read(samples)
	value := func(i int) int64 { return int64(samples[i].Value.Uint64()) }
	live, overhead := value(0), value(1)-value(2)-value(3)-value(4)
	return overhead + live + max(live/headroomDivisor, leastHeadroom)
}

// afterEachCollection needs no timer, which would be too slow for a heap that grows fast and would wake an idle process.
func afterEachCollection(do func()) {
	// The runtime may batch small objects that hold no pointer, and then never runs their cleanup.
	runtime.AddCleanup(new(*byte), func(struct{}) {
		afterEachCollection(do)
		do()
	}, struct{}{})
}
