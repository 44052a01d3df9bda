package livedin

import (
	"context"
	"errors"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// watches follows some prefixes as kube-apiserver's caches do, and compares what arrives with what was acknowledged.
type watches struct {
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu sync.Mutex
	// A revision waits in one of these sets for its counterpart, because either can come first.
	expected, delivered map[int64]bool
}

func startWatches(ctx context.Context, client *clientv3.Client, r *recorder, after int64, prefixes ...string) *watches {
	w := &watches{expected: map[int64]bool{}, delivered: map[int64]bool{}}
	ctx, w.cancel = context.WithCancel(clientv3.WithRequireLeader(ctx))
	for _, prefix := range prefixes {
		w.running.Go(func() {
			for next := after + 1; ctx.Err() == nil; {
				began := time.Now()
				r.record(Watch, began, w.follow(ctx, client, prefix, &next))
				// A reflector pauses about as long before it watches again.
				select {
				case <-ctx.Done():
				case <-time.After(time.Second):
				}
			}
		})
	}
	return w
}

// follow runs one watch, and leaves in next the revision at which another can take over.
func (w *watches) follow(ctx context.Context, client *clientv3.Client, prefix string, next *int64) error {
	why := errors.New("the watch ended without a reason")
	replies := client.Watch(ctx, prefix,
		clientv3.WithPrefix(), clientv3.WithRev(*next), clientv3.WithPrevKV(), clientv3.WithProgressNotify())
	for reply := range replies {
		for _, event := range reply.Events {
			w.deliver(event.Kv.ModRevision)
			*next = event.Kv.ModRevision + 1
		}
		if reply.Err() != nil {
			why, *next = reply.Err(), max(*next, reply.CompactRevision)
		}
	}
	if ctx.Err() == nil {
		return why
	}
	// The load has ended the watch itself.
	return nil
}

func (w *watches) expect(revision int64) { w.match(revision, w.delivered, w.expected) }

func (w *watches) deliver(revision int64) { w.match(revision, w.expected, w.delivered) }

func (w *watches) match(revision int64, counterparts, waiting map[int64]bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if counterparts[revision] {
		delete(counterparts, revision)
	} else {
		waiting[revision] = true
	}
}

func (w *watches) missing() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.expected)
}

// stop returns the number of acknowledged writes that have not arrived within that time.
func (w *watches) stop(patience time.Duration) int {
	for began := time.Now(); w.missing() > 0 && time.Since(began) < patience; {
		time.Sleep(10 * time.Millisecond)
	}
	w.cancel()
	w.running.Wait()
	return w.missing()
}
