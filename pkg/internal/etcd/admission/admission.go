// Package admission keeps large calls from exhausting a member's memory, and from delaying small ones. An ordinary call
// passes without a lock. A larger one waits for its turn in the lane for its size. It is delayed and not refused, because
// etcd's client does not repeat a refused call. docs/design/load.md has the reasons for the sizes.
package admission

import (
	"cmp"
	"context"
	"io"
	"math"
	"net/netip"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const (
	// ordinaryBytes is the size of the largest call that takes no turn.
	ordinaryBytes = 64 << 10
	// pageBytes is the size of the largest read that does not wait among the large ones. It holds 500 large Pods.
	pageBytes = 8 << 20
	// keyBytes is what visiting a key costs, as a number of bytes that take as long to send.
	keyBytes = 256

	// scansBudget is how much of the large replies may be unsent when the next is begun.
	scansBudget = 32 << 20
	// writesBudget is the most that a small write finds ahead of it in raft's log, beside one write of any size.
	writesBudget = 1 << 20
	// That halves the rate of large writes. So once there has been no small write for sparingFor, the budget is larger.
	sparingFor, unsparingFactor = 5 * time.Second, 16
	// snapshotTurn is how much of a snapshot is sent before the next snapshot has its turn.
	snapshotTurn = 4 << 20

	// assumedMemory stands in for a limit that is unknown or higher. Half of it is the largest message that gRPC can send.
	assumedMemory = 2 * math.MaxInt32
)

// Conn is one connection to the client port.
type Conn struct {
	Name string
	From netip.Addr
	// Closer is closed if the client stops reading while its replies take memory that others need.
	Closer io.Closer

	// These count the unread bytes of its replies that took no turn: the ordinary ones, and those of writes and watches.
	ordinary, forced atomic.Int64
	// readAt is when the client last read some of a reply that is in a lane.
	readAt atomic.Pointer[time.Time]
}

func (c *Conn) disconnect() {
	// Closing fails if the client has already gone, which gRPC does not tell a queued reply.
	if c.Closer.Close() == nil {
		klog.InfoS("Disconnected a client that does not read its replies", "client", c.Name, "from", c.From)
		registerMetrics().disconnects.Inc()
	}
}

// Call says who asks, and for which key or range.
type Call struct {
	Conn *Conn
	Key  []byte
}

// Controller admits the calls to one member.
type Controller struct {
	pages, counts, scans, writes, snapshots *lane
	memory                                  func() int64
	started                                 time.Time
	// sparingUntil is a time since started.
	sparingUntil atomic.Int64
}

// New returns a Controller for a process that should stay within the bytes that memory returns.
func New(memory func() int64) *Controller {
	c := &Controller{started: time.Now(), memory: func() int64 { return min(memory(), assumedMemory) }}
	share := func(divisor int64) func() int64 { return func() int64 { return c.memory() / divisor } }
	// Over half of the cores stay free for ordinary calls.
	workers := max(runtime.GOMAXPROCS(0)/2-1, 1)
	c.pages = newLane(rules{name: "pages", workers: workers, budget: math.MaxInt64, ceiling: share(16)})
	c.counts = newLane(rules{name: "counts", workers: 1, budget: math.MaxInt64, ceiling: share(16)})
	// Large reads are made one at a time, because nothing bounds the size of one until it is known.
	c.scans = newLane(rules{name: "large reads", workers: 1, budget: scansBudget, ceiling: share(4)})
	c.writes = newLane(rules{name: "large writes", workers: math.MaxInt, budget: writesBudget})
	c.snapshots = newLane(rules{name: "snapshots", workers: math.MaxInt, budget: snapshotTurn})
	return c
}

// lanes lists those for reads in the order in which a read moves through them.
func (c *Controller) lanes() []*lane {
	return []*lane{c.pages, c.counts, c.scans, c.writes, c.snapshots}
}

// laneFor returns the lane of a read that visits so many keys and holds so many bytes, or nil for an ordinary one.
func (c *Controller) laneFor(keys, bytes int64) *lane {
	switch {
	case bytes > pageBytes:
		return c.scans
	case keys*keyBytes > pageBytes:
		return c.counts
	case keys*keyBytes+bytes > ordinaryBytes:
		return c.pages
	}
	return nil
}

// Write waits until a write of that size may be proposed. The caller calls done once the write has its result.
func (c *Controller) Write(ctx context.Context, call Call, bytes int) (done func(), err error) {
	now := time.Since(c.started)
	if bytes <= ordinaryBytes {
		c.sparingUntil.Store(int64(now + sparingFor))
		return func() {}, nil
	}
	if now >= time.Duration(c.sparingUntil.Load()) {
		return c.writes.occupy(ctx, call, int64(bytes)/unsparingFactor)
	}
	leave, err := c.writes.occupy(ctx, call, int64(bytes))
	began := time.Now()
	// The pause lets the followers and the disks catch up, which are still busy when the write has its result.
	return func() { time.AfterFunc(time.Since(began)/2, leave) }, err
}

// Transfer lets the snapshots that clients are reading take turns, so that many cost no more CPU than one.
type Transfer struct {
	lane *lane
	call Call
	left int
	done func()
}

// Transfer begins one. The caller calls End.
func (c *Controller) Transfer(conn *Conn) *Transfer {
	return &Transfer{lane: c.snapshots, call: Call{Conn: conn}, done: func() {}}
}

// Await waits until so many more bytes may be sent.
func (t *Transfer) Await(ctx context.Context, bytes int) error {
	if t.left -= bytes; t.left >= 0 {
		return nil
	}
	t.done()
	done, err := t.lane.occupy(ctx, t.call, snapshotTurn)
	if err == nil {
		t.left, t.done = snapshotTurn, done
	}
	return err
}

// End gives up the turn.
func (t *Transfer) End() { t.done() }

// Queue describes the calls that are waiting, or returns nil if none is.
func (c *Controller) Queue() *state.Queue {
	var waiting []waiter
	for _, l := range c.lanes() {
		waiting = append(waiting, l.waiters()...)
	}
	if len(waiting) == 0 {
		return nil
	}
	oldest := slices.MinFunc(waiting, func(a, b waiter) int { return a.since.Compare(b.since) })
	queue := &state.Queue{Waiting: len(waiting), Longest: time.Since(oldest.since), Work: oldest.lane}

	waiting = slices.DeleteFunc(waiting, func(w waiter) bool { return w.lane != oldest.lane })
	type identity struct {
		name string
		from netip.Addr
	}
	clientOf := func(w waiter) identity { return identity{w.Conn.Name, w.Conn.From} }
	client := commonest(waiting, clientOf)
	waiting = slices.DeleteFunc(waiting, func(w waiter) bool { return clientOf(w) != client })
	queue.Client, queue.From = state.PrintableKey(client.name), client.from
	queue.Prefix = commonest(waiting, func(w waiter) string { return state.PrefixOf(string(w.Key)) })
	return queue
}

func commonest[T comparable](waiting []waiter, of func(waiter) T) T {
	counts := map[T]int{}
	for _, w := range waiting {
		counts[of(w)]++
	}
	return of(slices.MaxFunc(waiting, func(a, b waiter) int { return cmp.Compare(counts[of(a)], counts[of(b)]) }))
}
