package sandbox

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
)

const (
	loadWriters    = 8
	loadPause      = 20 * time.Millisecond
	requestTimeout = 30 * time.Second
)

// subject is what a load is put on: kube-apiserver, or etcd itself.
type subject interface {
	write(ctx context.Context, name string) error
	read(ctx context.Context) error
	// watch calls seen for each write from now on, and returns a channel for why it ended early.
	watch(ctx context.Context, seen func(name string)) (<-chan error, error)
	stored(ctx context.Context) (map[string]bool, error)
	cacheCounters(ctx context.Context) (cacheCounters, error)
	close()
}

type cacheCounters struct{ restarts, fallbacks, reads, slowWatchers int }

// Load is eight writers and a consistent reader, each pausing 20 ms between requests, and a watcher.
// It goes through kube-apiserver, or without Kubernetes through the gateway. No request is retried.
type Load struct {
	subject   subject
	before    cacheCounters
	stop      context.CancelFunc
	stopWatch context.CancelFunc
	watchEnd  <-chan error
	running   sync.WaitGroup
	progress  wake.Signal

	mu     sync.Mutex
	report LoadReport
	acked  []string
	seen   map[string]bool
}

// Request is one request of a load.
type Request struct {
	Began time.Time
	Took  time.Duration
	Err   error
	// Write is false for a read.
	Write bool
}

// LoadReport is what a load saw.
type LoadReport struct {
	Requests []Request
	// Failed counts the requests with an error, and Acknowledged the writes without one.
	Failed, Acknowledged int
	// Lost counts acknowledged writes that are not there, and MissedEvents those that the watcher never saw.
	Lost, MissedEvents int
	// WatchErr says why the watch ended, if it did.
	WatchErr error
	// CacheRestarts, Fallbacks and CachedReads are kube-apiserver's own counts for its watch caches.
	CacheRestarts, Fallbacks, CachedReads int
	Slowest                               time.Duration
}

// Err is nil if the load saw no disruption of any kind.
func (r LoadReport) Err() error {
	if r.Failed+r.Lost+r.MissedEvents+r.CacheRestarts+r.Fallbacks == 0 && r.WatchErr == nil {
		return nil
	}
	err := errors.Join(errors.New(r.String()), r.WatchErr)
	if i := slices.IndexFunc(r.Requests, func(q Request) bool { return q.Err != nil }); i >= 0 {
		err = errors.Join(err, fmt.Errorf("the first failure, at %s: %w", r.Requests[i].Began.Format("15:04:05.000"), r.Requests[i].Err))
	}
	return err
}

func (r LoadReport) String() string {
	return fmt.Sprintf("%d of %d requests failed, %d of %d writes lost, %d watch events missed, %d cache restarts, %d fallbacks; slowest request %s",
		r.Failed, len(r.Requests), r.Lost, r.Acknowledged, r.MissedEvents, r.CacheRestarts, r.Fallbacks, r.Slowest.Round(time.Millisecond))
}

// StartLoad starts a load, which runs until Stop or the end of ctx.
func (s *Sandbox) StartLoad(ctx context.Context) (*Load, error) {
	l, id := &Load{seen: map[string]bool{}}, "load-"+strings.ToLower(rand.Text()[:8])
	var err error
	if s.hasKubernetes() {
		l.subject, err = newKubeSubject(ctx, s, id)
	} else {
		l.subject, err = newEtcdSubject(s, id)
	}
	if err != nil {
		return nil, err
	}
	var watching, loading context.Context
	watching, l.stopWatch = context.WithCancel(ctx)
	if l.watchEnd, err = l.subject.watch(watching, l.saw); err == nil {
		l.before, err = l.subject.cacheCounters(ctx)
	}
	if err != nil {
		l.stopWatch()
		l.subject.close()
		return nil, err
	}
	loading, l.stop = context.WithCancel(ctx)
	for writer := range loadWriters {
		l.running.Go(func() {
			for n := 0; wake.Sleep(loading, loadPause); n++ {
				name := fmt.Sprintf("w%d-%d", writer, n)
				l.request(ctx, name, func(ctx context.Context) error { return l.subject.write(ctx, name) })
			}
		})
	}
	l.running.Go(func() {
		for wake.Sleep(loading, loadPause) {
			l.request(ctx, "", l.subject.read)
		}
	})
	return l, nil
}

func (l *Load) request(ctx context.Context, written string, do func(context.Context) error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	r := Request{Began: time.Now(), Write: written != ""}
	r.Err = do(ctx)
	r.Took = time.Since(r.Began)

	defer l.progress.Notify()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.report.Requests, l.report.Slowest = append(l.report.Requests, r), max(l.report.Slowest, r.Took)
	if r.Err != nil {
		l.report.Failed++
	} else if written != "" {
		l.acked = append(l.acked, written)
	}
}

func (l *Load) saw(name string) {
	defer l.progress.Notify()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.seen[name] = true
}

func (l *Load) await(ctx context.Context, done func() bool) error {
	for {
		epoch := l.progress.Epoch()
		l.mu.Lock()
		finished := done()
		l.mu.Unlock()
		if finished || !l.progress.Wait(ctx, epoch, time.Hour) {
			return ctx.Err()
		}
	}
}

// AwaitWrites returns once that many more writes have been acknowledged.
func (l *Load) AwaitWrites(ctx context.Context, more int) error {
	l.mu.Lock()
	want := len(l.acked) + more
	l.mu.Unlock()
	return l.await(ctx, func() bool { return len(l.acked) >= want })
}

// Stop lets the requests under way finish, and checks every acknowledged write against the store and the watcher.
func (l *Load) Stop(ctx context.Context) (LoadReport, error) {
	defer l.subject.close()
	defer l.stopWatch()
	l.stop()
	l.running.Wait()
	absentFrom := func(set map[string]bool) int {
		return len(slices.DeleteFunc(slices.Clone(l.acked), func(name string) bool { return set[name] }))
	}
	grace, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	_ = l.await(grace, func() bool { return len(l.watchEnd) > 0 || absentFrom(l.seen) == 0 })

	after, countErr := l.subject.cacheCounters(ctx)
	stored, storeErr := l.subject.stored(ctx)
	l.mu.Lock()
	defer l.mu.Unlock()
	r := l.report
	r.Acknowledged, r.Lost, r.MissedEvents = len(l.acked), absentFrom(stored), absentFrom(l.seen)
	r.CacheRestarts, r.Fallbacks, r.CachedReads = after.restarts-l.before.restarts, after.fallbacks-l.before.fallbacks, after.reads-l.before.reads
	if len(l.watchEnd) > 0 {
		r.WatchErr = <-l.watchEnd
	}
	return r, errors.Join(countErr, storeErr)
}
