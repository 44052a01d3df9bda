package admission

import (
	"bytes"
	"context"
	"errors"
	"math"
	"net/netip"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const mib = 1 << 20

type conn struct{ closed atomic.Bool }

func (c *conn) Close() error {
	c.closed.Store(true)
	return nil
}

func newCall(name string) Call {
	return Call{&Conn{Name: name, From: netip.MustParseAddr("10.0.0.1"), Closer: &conn{}}, []byte("/registry/pods/default/")}
}

func cut(call Call) bool { return call.Conn.Closer.(*conn).closed.Load() }

func limited(bytes int64) *Controller { return New(func() int64 { return bytes }) }

// list reads so many bytes, in that time, and returns a reply that has yet to be sent. Its chunks are one and the same.
func list(t *testing.T, c *Controller, call Call, size int, takes time.Duration) *Reply {
	reply, err := Admit(t.Context(), c, call, func(r *Read) (*Reply, error) {
		if err := r.Spend(1, size); err != nil {
			return nil, err
		}
		time.Sleep(takes)
		chunks := slices.Repeat([][]byte{make([]byte, chunkBytes)}, (size+chunkBytes-1)/chunkBytes)
		return r.Reply(&Body{chunks: chunks, size: size, borrowed: true}), nil
	})
	if err != nil {
		t.Error(err)
	}
	return reply
}

func takes(t *testing.T, want time.Duration, what string, do func()) {
	t.Helper()
	began := time.Now()
	if do(); time.Since(began) != want {
		t.Errorf("%s takes %s, want %s", what, time.Since(began), want)
	}
}

func isEmpty(t *testing.T, c *Controller) {
	t.Helper()
	for _, l := range c.lanes() {
		l.mu.Lock()
		if l.working != 0 || l.held != 0 || l.inTurn != 0 || len(l.heldBy)+len(l.lines)+len(l.next) != 0 {
			t.Errorf("%s are left with %d working, %d bytes held and %d connections waiting", l.name, l.working, l.held, len(l.next))
		}
		l.mu.Unlock()
	}
}

func TestSmallerReadsPassAFloodAndConnectionsTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, flood := limited(math.MaxInt64), newCall("flood\x1b")
		var flooding sync.WaitGroup
		for range 20 {
			flooding.Go(func() { list(t, c, flood, 60*mib, time.Second).buffers.Free() })
		}
		time.Sleep(time.Second / 2)
		takes(t, 0, "an ordinary read", func() { list(t, c, flood, 1000, 0).buffers.Free() })
		takes(t, 0, "a page", func() { list(t, c, flood, mib, 0).buffers.Free() })
		want := state.Queue{Waiting: 19, Longest: time.Second / 2, Work: "large reads", Client: `flood\x1b`, From: flood.Conn.From, Prefix: "/registry/pods/"}
		if got := c.Queue(); got == nil || *got != want {
			t.Errorf("the queue is %+v, want %+v", got, want)
		}
		takes(t, 3*time.Second/2, "another connection's large read", func() { list(t, c, newCall("other"), 60*mib, 0).buffers.Free() })
		flooding.Wait()
		if isEmpty(t, c); c.Queue() != nil || cut(flood) {
			t.Errorf("the queue is %+v, and cut is %t", c.Queue(), cut(flood))
		}
	})
}

func TestTheNextLargeReadWaitsUntilTheLastIsSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := limited(math.MaxInt64)
		time.AfterFunc(turnLimit/4, list(t, c, newCall("a"), 60*mib, 0).buffers.Free)
		takes(t, turnLimit/4, "the next read", func() { list(t, c, newCall("b"), 60*mib, 0).buffers.Free() })
		isEmpty(t, c)
	})
}

func TestAClientThatStopsReadingIsCutOnlyWhenOthersNeedItsMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, stalled, other := limited(400*mib), newCall("stalled"), newCall("other")
		page := list(t, c, stalled, pageBytes, 0)
		takes(t, 0, "another's page", func() { list(t, c, other, mib, 0).buffers.Free() })

		first := list(t, c, stalled, 60*mib, 0)
		takes(t, turnLimit, "another's large read", func() { list(t, c, other, 60*mib, 0).buffers.Free() })
		alsoStalled := newCall("second")
		second := list(t, c, alsoStalled, 60*mib, 0)
		takes(t, 0, "a count while the lane is full", func() {
			_, err := Admit(t.Context(), c, other, func(r *Read) (*Reply, error) { return nil, r.Spend(1<<20, 0) })
			if err != nil {
				t.Error(err)
			}
		})
		if time.Sleep(time.Hour); cut(stalled) {
			t.Error("it is cut although nobody waits")
		}
		// Either of the two may go.
		list(t, c, other, 60*mib, 0).buffers.Free()
		if !cut(stalled) && !cut(alsoStalled) {
			t.Error("nobody is cut, so the memory is not free")
		}
		if first.buffers.Free(); cut(other) {
			t.Error("the client that has asked is cut")
		}
		page.buffers.Free()
		second.buffers.Free()
		isEmpty(t, c)
	})
}

func TestAConnectionFillsOnlyItsShareOfALane(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, slow := limited(math.MaxInt64), newCall("slow")
		replies := make(chan *Reply, 100)
		for range cap(replies) {
			go func() { replies <- list(t, c, slow, 7*mib, 0) }()
		}
		read := func(pause time.Duration) {
			for _, chunk := range (<-replies).buffers {
				time.Sleep(pause)
				chunk.Free()
			}
		}
		for range 10 {
			read(time.Second)
			takes(t, 0, "another's page", func() { list(t, c, newCall("other"), mib, 0).buffers.Free() })
		}
		if synctest.Wait(); len(replies) != 5 || cut(slow) {
			t.Errorf("%d replies wait for a slow reader, and cut is %t", len(replies), cut(slow))
		}
		if time.Sleep(ownStallLimit + turnLimit); !cut(slow) {
			t.Error("its calls wait for ever once it stops reading")
		}
		for range cap(replies) - 10 {
			read(0)
		}
		isEmpty(t, c)
	})
}

func TestAReadThatWaitsForRaftKeepsOthersOutForOneTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := limited(math.MaxInt64)
		go func() {
			_, _ = Admit(t.Context(), c, newCall("a"), func(r *Read) (*Reply, error) {
				err := r.Spend(1, 60*mib)
				r.Delegate()
				<-t.Context().Done()
				return nil, err
			})
		}()
		synctest.Wait()
		takes(t, turnLimit, "the next large read", func() { list(t, c, newCall("b"), 60*mib, 0).buffers.Free() })
	})
}

func TestASlowReaderIsNotCutAndOthersWaitForItsMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, slow := limited(400*mib), newCall("slow")
		reply := list(t, c, slow, 100*mib, 0)
		go func() {
			for _, chunk := range reply.buffers {
				time.Sleep(10 * time.Millisecond)
				chunk.Free()
			}
		}()
		takes(t, 32*time.Second, "the next large read", func() { list(t, c, newCall("other"), 60*mib, 0).buffers.Free() })
		if cut(slow) {
			t.Error("it is cut")
		}
	})
}

func TestRepliesThatTookNoTurnAreBoundedToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, call := limited(400*mib), newCall("a")
		var unread []*Reply
		for c.pages.withinShare(call.Conn) {
			unread = append(unread, list(t, c, call, 60<<10, 0))
		}
		if bytes := len(unread) * 60 << 10; bytes < pageBytes || bytes > 2*pageBytes {
			t.Errorf("small reads begin to wait once %d bytes are unread", bytes)
		}
		for i := range 5 {
			write := &Read{controller: c, call: call}
			chunks := [][]byte{make([]byte, chunkBytes)}
			unread = append(unread, write.Reply(&Body{chunks: chunks, size: 50 * mib, borrowed: true}))
			if cut(call) != (i == 4) {
				t.Errorf("with the replies of %d large writes unread, cut is %t", i, cut(call))
			}
		}
		for _, reply := range unread {
			reply.buffers.Free()
		}
		if isEmpty(t, c); call.Conn.ordinary.Load() != 0 || call.Conn.forced.Load() != 0 {
			t.Error("some bytes still count as unread")
		}
	})
}

func TestAReadThatCannotFitIsRefused(t *testing.T) {
	c := limited(400 * mib)
	_, err := Admit(t.Context(), c, newCall("a"), func(r *Read) (*Reply, error) {
		return nil, errors.Join(r.Spend(1, 200*mib), r.Spend(math.MaxInt32, 0))
	})
	if err != nil {
		t.Errorf("half of the memory is refused: %v", err)
	}
	_, err = Admit(t.Context(), c, newCall("a"), func(r *Read) (*Reply, error) { return nil, r.Spend(1, 201*mib) })
	if status.Code(err) != codes.ResourceExhausted || !strings.Contains(err.Error(), "over 200.0 MiB") {
		t.Errorf("got %v", err)
	}
	isEmpty(t, c)
}

func TestLargeWritesTakeTurnsAndGiveUpWithTheirCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, call := limited(math.MaxInt64), newCall("a")
		write := func(patience time.Duration, size int, want error) func() {
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			done, err := c.Write(ctx, call, size)
			if !errors.Is(err, want) {
				t.Errorf("got %v, want %v", err, want)
			}
			return done
		}
		takes(t, 0, "large writes with no small one to spare", func() {
			for range unsparingFactor {
				defer write(time.Hour, mib, nil)()
			}
		})
		write(time.Hour, 1, nil)()
		stuck := write(time.Hour, mib, nil)
		takes(t, 0, "a small write", func() { write(time.Hour, ordinaryBytes, nil)() })
		write(turnLimit/2, mib, context.DeadlineExceeded)
		takes(t, turnLimit/2, "a write behind one that hangs", func() { write(time.Hour, mib, nil)() })
		synctest.Wait()
		takes(t, 300*time.Millisecond, "a write of 200 ms, with its pause", func() {
			time.AfterFunc(200*time.Millisecond, write(time.Hour, mib, nil))
			write(time.Hour, mib, nil)()
		})
		if time.Sleep(time.Hour); cut(call) {
			t.Error("a client is cut because raft is slow")
		}
		stuck()
		time.Sleep(time.Hour)
		isEmpty(t, c)
	})
}

func TestSnapshotsTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := limited(math.MaxInt64)
		var sending sync.WaitGroup
		takes(t, 3*10*time.Millisecond, "three snapshots of ten turns", func() {
			for range 3 {
				sending.Go(func() {
					transfer := c.Transfer(newCall("a").Conn)
					defer transfer.End()
					for range 10 {
						if err := transfer.Await(t.Context(), snapshotTurn+1); err != nil {
							t.Error(err)
						}
						time.Sleep(time.Millisecond)
					}
				})
			}
			sending.Wait()
		})
		isEmpty(t, c)
	})
}

func TestAReplyThatGRPCForgetsGivesItsPlaceUp(t *testing.T) {
	c := limited(math.MaxInt64)
	list(t, c, newCall("a"), mib, 0)
	for held := int64(1); held > 0; {
		runtime.GC()
		c.pages.mu.Lock()
		held = c.pages.held
		c.pages.mu.Unlock()
	}
	isEmpty(t, c)
}

func TestTheCodecSendsWhatWasWritten(t *testing.T) {
	c, codec := limited(math.MaxInt64), NewCodec()
	for _, size := range []int{0, 1, chunkBytes - 4, chunkBytes, ordinaryBytes + 1, 3*chunkBytes + 500, pageBytes} {
		want := &pb.PutRequest{Key: []byte("k"), Value: bytes.Repeat([]byte("abcdefg"), size)[:size]}
		encoded, err := proto.Marshal(want)
		body := &Body{Head: encoded[:2]}
		for part := range slices.Chunk(encoded[2:], 5000) {
			body.Append(part)
		}
		charged, chargeErr := c.Charge(newCall("a").Conn, want)
		for _, message := range []any{charged, (&Read{controller: c, call: newCall("a")}).Reply(body)} {
			got := &pb.PutRequest{}
			buffers, sendErr := codec.Marshal(message)
			if err := errors.Join(err, chargeErr, sendErr, codec.Unmarshal(buffers, got)); err != nil || !proto.Equal(got, want) {
				t.Errorf("%d bytes arrive as %d: %v", size, len(got.Value), err)
			}
			buffers.Free()
		}
	}
	isEmpty(t, c)
}
