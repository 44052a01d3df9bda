package admission

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	// It declares the counters of bytes that the codec keeps.
	_ "go.etcd.io/etcd/server/v3/etcdserver/api/v3rpc"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/pace"
)

// chunkBytes is the unit in which a reply is allocated, and in which its client's progress is seen.
const chunkBytes = 32 << 10

var chunks = sync.Pool{New: func() any { return new([chunkBytes]byte) }}

// Body is an encoded message. It grows by chunks that are reused, so a large one is never copied and leaves no garbage.
type Body struct {
	// Head goes in front of all that was appended.
	Head   []byte
	chunks [][]byte
	size   int
	// borrowed means that the chunks are parts of one slice, and not from the pool.
	borrowed bool
}

func bodyOf(encoded []byte) *Body {
	return &Body{chunks: slices.Collect(slices.Chunk(encoded, chunkBytes)), size: len(encoded), borrowed: true}
}

// Len counts the bytes that were appended.
func (b *Body) Len() int { return b.size }

// Append copies data to the end.
func (b *Body) Append(data []byte) {
	for len(data) > 0 {
		if b.size%chunkBytes == 0 {
			b.chunks = append(b.chunks, chunks.Get().(*[chunkBytes]byte)[:0])
		}
		last := &b.chunks[len(b.chunks)-1]
		n := min(len(data), chunkBytes-len(*last))
		*last, data, b.size = append(*last, data[:n]...), data[n:], b.size+n
	}
}

// Discard empties a body that will not be sent.
func (b *Body) Discard() {
	for _, chunk := range b.chunks {
		recycle(chunk)
	}
	*b = Body{}
}

func recycle(chunk []byte) { chunks.Put((*[chunkBytes]byte)(chunk[:chunkBytes])) }

// Reply is a message that the Codec passes to gRPC as it is. It can be sent once.
type Reply struct{ buffers mem.BufferSlice }

// charge is what a reply counts against: a lane, or its connection's unread bytes, or both.
type charge struct {
	bytes  int64
	ticket *ticket
	unread *atomic.Int64
}

func (c charge) release() {
	c.ticket.leave()
	if c.unread != nil {
		c.unread.Add(-c.bytes)
	}
}

// delivery learns from gRPC, as a buffer pool does, when each chunk of a reply has been sent or dropped.
type delivery struct {
	mem.NopBufferPool
	charge
	borrowed bool
	chunks   atomic.Int64
	cleanup  runtime.Cleanup
}

func (d *delivery) begin(body *Body) *Reply {
	d.bytes, d.borrowed = int64(body.size), body.borrowed
	reply := &Reply{make(mem.BufferSlice, 0, len(body.chunks)+1)}
	if len(body.Head) > 0 {
		reply.buffers = append(reply.buffers, mem.SliceBuffer(body.Head))
	}
	for _, chunk := range body.chunks {
		// gRPC does not return a small buffer.
		if !mem.IsBelowBufferPoolingThreshold(cap(chunk)) {
			d.chunks.Add(1)
		}
		reply.buffers = append(reply.buffers, mem.NewBuffer(&chunk, d))
	}
	*body = Body{}
	if d.chunks.Load() == 0 {
		d.ticket.leave()
		return reply
	}
	if d.unread != nil {
		d.unread.Add(d.bytes)
	}
	if d.ticket != nil {
		d.ticket.reply(d.bytes)
	}
	// gRPC forgets a reply without returning its buffers if the connection breaks, or if the call has just been cancelled.
	d.cleanup = runtime.AddCleanup(d, charge.release, d.charge)
	return reply
}

func (d *delivery) Put(chunk *[]byte) {
	freed := 0
	if !d.borrowed {
		freed = len(*chunk)
		recycle(*chunk)
	}
	if d.chunks.Add(-1) == 0 {
		d.cleanup.Stop()
		d.release()
	} else if d.ticket != nil {
		d.ticket.sent(int64(freed))
	}
}

// Codec takes the place of etcd's own, which would copy a Reply and not say when it has been sent.
type Codec struct{ sent, received prometheus.Counter }

// NewCodec returns one that keeps etcd's counters of bytes.
func NewCodec() Codec {
	counter := func(name, help string) prometheus.Counter { return pace.EtcdMetric(name, help).(prometheus.Counter) }
	return Codec{
		sent:     counter("etcd_network_client_grpc_sent_bytes_total", "The total number of bytes sent to grpc clients."),
		received: counter("etcd_network_client_grpc_received_bytes_total", "The total number of bytes received from grpc clients."),
	}
}

// Name is that of gRPC's default codec.
func (Codec) Name() string { return "proto" }

// Marshal encodes a Reply or a protobuf message.
func (c Codec) Marshal(message any) (buffers mem.BufferSlice, err error) {
	if reply, ok := message.(*Reply); ok {
		buffers = reply.buffers
	} else {
		var encoded []byte
		encoded, err = proto.Marshal(message.(proto.Message))
		buffers = mem.BufferSlice{mem.SliceBuffer(encoded)}
	}
	c.sent.Add(float64(buffers.Len()))
	return buffers, err
}

// Unmarshal decodes a protobuf message.
func (c Codec) Unmarshal(data mem.BufferSlice, message any) error {
	c.received.Add(float64(data.Len()))
	buffer := data.MaterializeToBuffer(mem.DefaultBufferPool())
	defer buffer.Free()
	return proto.Unmarshal(buffer.ReadOnlyData(), message.(proto.Message))
}
