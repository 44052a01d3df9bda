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
	// stallLimit is how long a client may leave a reply unread while the lane's memory is full.
	stallLimit = 2 * time.Second
)

// lane admits the calls of one size. Connections take turns, so one with many calls delays another by only one of them.
type lane struct {
	rules
	metrics laneMetrics

	mu      sync.Mutex
	working int
	held    int64
	// inTurn is what counts against the budget, by account.
	inTurn map[*Conn]int64
	lines  map[*Conn][]*ticket
	// next lists the connections in lines, in the order of their turns.
	next []*Conn
}

// rules say when a call must wait.
type rules struct {
	name string
	// workers is how many calls may use a core at once.
	workers int
	// budget bounds the bytes of the calls that are having their turn: of all together, or of each connection.
	budget        int64
	perConnection bool
	// ceiling bounds the bytes of all calls, including those whose turn is over. It is nil if they hold no replies.
	ceiling func() int64
}

func newLane(r rules) *lane {
	return &lane{rules: r, metrics: registerMetrics().ofLane(r.name), inTurn: map[*Conn]int64{}, lines: map[*Conn][]*ticket{}}
}

func (l *lane) account(conn *Conn) *Conn {
	if l.perConnection {
		return conn
	}
	return nil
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
	// readAt is when the client last read some of the reply. It is zero until there is a reply.
	readAt time.Time
}

func (l *lane) newTicket(call Call, bytes int64) *ticket {
	return &ticket{lane: l, call: call, bytes: bytes, since: time.Now(), admitted: make(chan struct{})}
}

func (l *lane) full() bool { return l.ceiling != nil && l.held > 0 && l.held >= l.ceiling() }

func (l *lane) hasRoom() bool { return l.working < l.workers && !l.full() }

func (l *lane) withinBudget(conn *Conn) bool { return l.inTurn[l.account(conn)] < l.budget }

// tryEnter returns nil if the call would have to wait.
func (l *lane) tryEnter(call Call) *ticket {
	l.mu.Lock()
	defer l.mu.Unlock()
	// This overtakes nobody: every call that could have entered has been dispatched.
	if !l.hasRoom() || !l.withinBudget(call.Conn) {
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
		i := slices.IndexFunc(l.next, l.withinBudget)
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
		account := l.account(t.call.Conn)
		if l.inTurn[account] += sign * t.bytes; l.inTurn[account] == 0 {
			delete(l.inTurn, account)
		}
	}
	if t.phase != queued && t.phase != gone {
		l.held += sign * t.bytes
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

// read notes that the client is reading the reply.
func (t *ticket) read() {
	t.lane.mu.Lock()
	defer t.lane.mu.Unlock()
	t.readAt = time.Now()
}

// linger ends the turn, and frees the memory if others need it and the client has stopped reading. gRPC has no way to
// drop one queued reply, so that takes the whole connection.
func (t *ticket) linger() {
	l := t.lane
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case t.phase == gone:
	case l.full() && !t.readAt.IsZero() && time.Since(t.readAt) >= stallLimit:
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
