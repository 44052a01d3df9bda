package admission

import (
	"context"
	"errors"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

// errWait ends an attempt at a read that has outgrown its lane.
var errWait = errors.New("the read must wait for its turn")

// Read is one call's passage. Nobody knows beforehand what a read costs, so it begins as an ordinary one, and moves to the
// next lane when it has spent too much. If it must wait there, it drops what it has read, so a waiting call holds no memory.
type Read struct {
	controller *Controller
	call       Call
	ticket     *ticket
	// wanted is the lane that the call must wait in.
	wanted      *lane
	keys, bytes int64
	// limit is what most has returned.
	limit int64
}

// Admit calls attempt, and calls it again after each wait. attempt must return any error of Spend, and must do nothing
// before its last Spend that cannot be repeated.
func Admit[Result any](ctx context.Context, c *Controller, call Call, attempt func(*Read) (Result, error)) (Result, error) {
	r := &Read{controller: c, call: call}
	defer func() { r.ticket.leave() }()
	for {
		result, err := attempt(r)
		if !errors.Is(err, errWait) {
			return result, err
		}
		r.keys, r.bytes = 0, 0
		if r.ticket, err = r.wanted.enter(ctx, call, 0); err != nil {
			// Returning result would keep it in memory throughout the wait.
			return *new(Result), status.FromContextError(err).Err()
		}
	}
}

// Spend accounts for visiting so many keys, and for holding so many bytes. It never blocks.
func (r *Read) Spend(keys, bytes int) error {
	c := r.controller
	r.keys, r.bytes = r.keys+int64(keys), r.bytes+int64(bytes)
	r.wanted = c.laneFor(r.keys, r.bytes)
	if r.wanted == nil && r.call.Conn.ordinary.Load() > pageBytes {
		// Many small replies that stay unread are as heavy as a large one.
		r.wanted = c.pages
	}
	if r.bytes > pageBytes && r.bytes > r.most() {
		return status.Errorf(codes.ResourceExhausted, "etcdpivot refuses this call: it reads over %s at once, which "+
			"this member cannot hold; read the range in pages, with a limit", api.Size(r.most()))
	}
	if r.wanted == nil || r.ticket != nil && slices.Index(c.lanes(), r.ticket.lane) >= slices.Index(c.lanes(), r.wanted) {
		return nil
	}
	r.ticket.leave()
	if r.ticket = r.wanted.tryEnter(r.call); r.ticket == nil {
		return errWait
	}
	return nil
}

// most is the size of the largest reply. Stock etcd needs twice a reply's size, so it could not serve a larger one either.
func (r *Read) most() int64 {
	if r.limit == 0 {
		r.limit = r.controller.memory() / 2
	}
	return r.limit
}

// Delegate says that etcd now does the work that Spend has accounted for. That includes waiting for raft, so the call
// gives up its core. etcd holds all that it reads twice, decoded and encoded.
func (r *Read) Delegate() {
	if r.ticket != nil {
		r.ticket.rest(r.keys*keyBytes + 2*r.bytes)
	}
}

// Reply hands the read's place in its lane to the reply, which keeps it until the client has read it all.
// It never blocks, because the reply may be that of a write.
func (r *Read) Reply(body *Body) *Reply {
	conn, d := r.call.Conn, &delivery{charge: charge{ticket: r.ticket}}
	r.ticket = nil
	if lane := r.controller.laneFor(0, int64(body.size)); d.ticket == nil && lane == nil {
		d.unread = &conn.ordinary
	} else if d.ticket == nil {
		d.ticket, d.unread = lane.newTicket(r.call, 0), &conn.forced
	}
	// Nothing holds such replies back, so they could fill the memory before their client counts as stalled.
	if unread := conn.ordinary.Load() + conn.forced.Load(); unread > pageBytes && unread > r.most() {
		conn.disconnect()
	}
	return d.begin(body)
}

// Message is Reply for one of etcd's own messages.
func (r *Read) Message(message proto.Message) (*Reply, error) {
	encoded, err := proto.Marshal(message)
	if err != nil {
		return nil, err
	}
	// gRPC would not say when so small a message has been sent, and most are.
	if mem.IsBelowBufferPoolingThreshold(cap(encoded)) {
		return &Reply{mem.BufferSlice{mem.SliceBuffer(encoded)}}, nil
	}
	return r.Reply(bodyOf(encoded)), nil
}

// Charge is Message for one that no Read has led up to.
func (c *Controller) Charge(conn *Conn, message proto.Message) (*Reply, error) {
	return (&Read{controller: c, call: Call{Conn: conn}}).Message(message)
}
