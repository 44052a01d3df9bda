package admission

import (
	"context"
	"slices"
	"sync"
	"time"
)

const (
	// turnLimit is how long a call that only waits, for its client or for raft, can keep the next one out.
	turnLimit = time.Second
	// A client may leave its replies unread for stallLimit while others need the memory, and for ownStallLimit while
	// only its own calls wait for it.
	stallLimit, ownStallLimit = 2 * time.Second, 30 * time.Second
	// connectionShare is the part of a lane's ceiling at which a connection's calls wait for its own replies.
	connectionShare = 8
)

// lane admits the calls of one size. Connections take turns, so one with many calls delays another by only one of them.
type lane struct {
	rules
	metrics laneMetrics

	mu      sync.Mutex
	working int
	// inTurn counts against the budget, and held against the ceiling.
	inTurn, held int64
	heldBy       map[*Conn]int64
	lines        map[*Conn][]*ticket
	// next lists the connections in lines, in the order of their turns.
	next []*Conn
}

// rules say when a call must wait.
type rules struct {
	name string
	// workers is how many calls may use a core at once.
	workers int
	// budget bounds the bytes of the calls that are having their turn.
	budget int64
	// ceiling bounds the bytes of all calls, including those whose turn is over. It is nil if they hold no replies.
	ceiling func() int64
}

func newLane(r rules) *lane {
	return &lane{rules: r, metrics: registerMetrics().ofLane(r.name), heldBy: map[*Conn]int64{}, lines: map[*Conn][]*ticket{}}
}

// phase is how far a call has come. It only ever moves on.
type phase int

const (
	queued phase = iota
	// working takes a core.
	working
	// resting is waiting for etcd or for the client.
	resting
	// overdue has rested beyond turnLimit. Its bytes count only towards the ceiling.
	overdue
	gone
)

// ticket is one call's place in a lane. The lane's lock guards it.
type ticket struct {
	lane     *lane
	call     Call
	since    time.Time
	admitted chan struct{}

	phase phase
	bytes int64
	timer *time.Timer
	// repliedAt is zero until there is a reply.
	repliedAt time.Time
}

func (l *lane) newTicket(call Call, bytes int64) *ticket {
	return &ticket{lane: l, call: call, bytes: bytes, since: time.Now(), admitted: make(chan struct{})}
}

func (l *lane) full() bool { return l.ceiling != nil && l.held > 0 && l.held >= l.ceiling() }

func (l *lane) hasRoom() bool { return l.working < l.workers && l.inTurn < l.budget && !l.full() }

func (l *lane) withinShare(conn *Conn) bool {
	return l.ceiling == nil || l.heldBy[conn] == 0 || l.heldBy[conn] < l.ceiling()/connectionShare
}

// tryEnter returns nil if the call would have to wait.
func (l *lane) tryEnter(call Call) *ticket {
	l.mu.Lock()
	defer l.mu.Unlock()
	// This overtakes nobody: every call that could have entered has been dispatched.
	if !l.hasRoom() || !l.withinShare(call.Conn) {
		return nil
	}
	t := l.newTicket(call, 0)
	l.admit(t)
	return t
}

// enter waits for the call's turn.
func (l *lane) enter(ctx context.Context, call Call, bytes int64) (*ticket, error) {
	t := l.newTicket(call, bytes)
	l.mu.Lock()
	if len(l.lines[call.Conn]) == 0 {
		l.next = append(l.next, call.Conn)
	}
	l.lines[call.Conn] = append(l.lines[call.Conn], t)
	l.metrics.waiting.Inc()
	l.dispatch()
	l.mu.Unlock()
	select {
	case <-t.admitted:
		return t, nil
	case <-ctx.Done():
		t.leave()
		return nil, ctx.Err()
	}
}

// occupy is enter for a call that needs no core.
func (l *lane) occupy(ctx context.Context, call Call, bytes int64) (done func(), err error) {
	t, err := l.enter(ctx, call, bytes)
	if err != nil {
		return nil, err
	}
	t.rest(bytes)
	return t.leave, nil
}

// dispatch admits the calls that there is room for. The lock is held.
func (l *lane) dispatch() {
	for l.hasRoom() {
		i := slices.IndexFunc(l.next, l.withinShare)
		if i < 0 {
			return
		}
		conn := l.next[i]
		t := l.lines[conn][0]
		if l.dequeue(t) {
			l.next = append(without(l.next, conn), conn)
		}
		l.admit(t)
	}
}

// dequeue takes a call out of its line, and reports whether its connection has more. The lock is held.
func (l *lane) dequeue(t *ticket) bool {
	conn := t.call.Conn
	l.metrics.waiting.Dec()
	if l.lines[conn] = without(l.lines[conn], t); len(l.lines[conn]) > 0 {
		return true
	}
	delete(l.lines, conn)
	l.next = without(l.next, conn)
	return false
}

func without[T comparable](all []T, one T) []T {
	i := slices.Index(all, one)
	return slices.Delete(all, i, i+1)
}

func (l *lane) admit(t *ticket) {
	t.move(working, t.bytes)
	l.metrics.waits.Observe(time.Since(t.since).Seconds())
	close(t.admitted)
}

// move keeps the lane's sums in step with the ticket. The lock is held.
func (t *ticket) move(to phase, bytes int64) {
	t.count(-1)
	t.phase, t.bytes = to, bytes
	t.count(1)
	t.lane.metrics.held.Set(float64(t.lane.held))
}

func (t *ticket) count(sign int64) {
	l := t.lane
	if t.phase == working {
		l.working += int(sign)
	}
	if t.phase == working || t.phase == resting {
		l.inTurn += sign * t.bytes
	}
	if t.phase != queued && t.phase != gone {
		l.held += sign * t.bytes
		if l.heldBy[t.call.Conn] += sign * t.bytes; l.heldBy[t.call.Conn] == 0 {
			delete(l.heldBy, t.call.Conn)
		}
	}
}

// rest gives up the core, and holds so many bytes from now on. A ticket that has not entered may rest too.
func (t *ticket) rest(bytes int64) {
	l := t.lane
	l.mu.Lock()
	defer l.mu.Unlock()
	if t.timer == nil {
		t.timer = time.AfterFunc(turnLimit, t.linger)
	}
	t.move(max(t.phase, resting), bytes)
	l.dispatch()
}

// reply notes that the call now waits for its client, to read so many bytes.
func (t *ticket) reply(bytes int64) {
	t.rest(bytes)
	t.lane.mu.Lock()
	defer t.lane.mu.Unlock()
	t.repliedAt = time.Now()
}

// sent notes that the client is reading, which has freed so many bytes.
func (t *ticket) sent(freed int64) {
	t.call.Conn.readAt.Store(new(time.Now()))
	t.lane.mu.Lock()
	defer t.lane.mu.Unlock()
	t.move(t.phase, t.bytes-freed)
	t.lane.dispatch()
}

// stalls reports whether the client has stopped reading, and its memory is needed. A reply may wait behind the
// connection's others, so the reading of any of them counts. The lock is held.
func (t *ticket) stalls() bool {
	if t.repliedAt.IsZero() {
		return false
	}
	l, conn, unread := t.lane, t.call.Conn, time.Since(t.repliedAt)
	if at := conn.readAt.Load(); at != nil {
		unread = min(unread, time.Since(*at))
	}
	// Replies that cannot wait may take a lane far past its ceiling.
	if l.full() && (slices.ContainsFunc(l.next, func(c *Conn) bool { return c != conn }) || l.held >= 2*l.ceiling()) {
		return unread >= stallLimit
	}
	return unread >= ownStallLimit && len(l.lines[conn]) > 0 && !l.withinShare(conn)
}

// linger ends the turn, and frees the memory of a client that stalls. gRPC has no way to drop one queued reply, so that
// takes the whole connection.
func (t *ticket) linger() {
	l := t.lane
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case t.phase == gone:
	case t.stalls():
		t.call.Conn.disconnect()
		t.move(gone, 0)
	default:
		t.move(overdue, t.bytes)
		t.timer.Reset(turnLimit)
	}
	l.dispatch()
}

// leave may be called more than once, and on nil.
func (t *ticket) leave() {
	if t == nil {
		return
	}
	l := t.lane
	l.mu.Lock()
	defer l.mu.Unlock()
	if t.phase == queued {
		l.dequeue(t)
	}
	if t.timer != nil {
		t.timer.Stop()
	}
	t.move(gone, 0)
	l.dispatch()
}

type waiter struct {
	Call
	lane  string
	since time.Time
}

func (l *lane) waiters() (waiting []waiter) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, conn := range l.next {
		for _, t := range l.lines[conn] {
			waiting = append(waiting, waiter{t.call, l.name, t.since})
		}
	}
	return waiting
}
