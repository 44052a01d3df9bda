package clientport

import (
	"context"
	"sync"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
)

// Hold makes new writes wait for a moment. raft drops proposals during
// a leadership transfer, and etcd's client never retries a write.
type Hold struct {
	mu       sync.Mutex
	until    time.Time
	inFlight int
	changed  wake.Signal
}

// Enter waits until the hold ends. If it succeeds, the caller must call Leave.
func (h *Hold) Enter(ctx context.Context) error {
	for {
		h.mu.Lock()
		epoch, left := h.changed.Epoch(), time.Until(h.until)
		if left <= 0 {
			h.inFlight++
			h.mu.Unlock()
			return nil
		}
		h.mu.Unlock()
		if !h.changed.Wait(ctx, epoch, left) {
			return ctx.Err()
		}
	}
}

// Leave marks the end of a write.
func (h *Hold) Leave() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.inFlight--
	if h.inFlight == 0 && time.Now().Before(h.until) {
		h.changed.Notify()
	}
}

// Begin holds writes for ttl, and reports whether those in flight ended within half of that.
func (h *Hold) Begin(ctx context.Context, ttl time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, ttl/2)
	defer cancel()
	h.mu.Lock()
	h.until = time.Now().Add(ttl)
	for h.inFlight > 0 {
		epoch := h.changed.Epoch()
		h.mu.Unlock()
		if !h.changed.Wait(ctx, epoch, ttl) {
			h.Release()
			return false
		}
		h.mu.Lock()
	}
	h.mu.Unlock()
	return true
}

// Release ends the hold before its time.
func (h *Hold) Release() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.until = time.Time{}
	h.changed.Notify()
}
