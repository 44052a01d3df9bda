package scan

import (
	"context"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/memory"
)

// This file keeps down what a scan costs, and measures it.

const (
	// A scan works for one slice and then rests, so that requests never wait long for its core.
	slice, rest = 250 * time.Microsecond, time.Millisecond
	// urgentSlice takes two thirds of a core in place of a fifth.
	urgentSlice = 2 * time.Millisecond
	// clockBytes is how much is read between two looks at the clock.
	clockBytes = 64 << 10
	// prefetchBytes is the most that a write of the log can find ahead of it in the disk's queue.
	prefetchBytes = 512 << 10
)

type pacer struct {
	slice time.Duration
	since time.Time
	bytes int
}

func (p *pacer) did(bytes int) {
	const perRecord = 256
	if p.bytes += bytes + perRecord; p.bytes < clockBytes {
		return
	}
	p.bytes = 0
	if time.Since(p.since) >= p.slice {
		time.Sleep(rest)
		p.since = time.Now()
	}
}

// Prefetch brings the database file into the page cache. bbolt turns read-ahead off, so a scan of a cold file
// would otherwise wait for the disk once for each page. A failure only costs that time.
func Prefetch(ctx context.Context, path string) { prefetch(ctx, path, memory.CacheRoom()) }

// prefetch stops at room bytes, because the rest would only push out the start and the pages that requests use.
func prefetch(ctx context.Context, path string, room int64) {
	file, err := os.Open(path)
	if err != nil {
		return
	}
	defer file.Close()
	last := make([]byte, 1)
	for at := int64(0); err == nil && ctx.Err() == nil && at+prefetchBytes <= room; at += prefetchBytes {
		willNeed(file, at, prefetchBytes)
		// The advice returns at once, and this read waits until the disk has followed it.
		_, err = file.ReadAt(last, at+prefetchBytes-1)
	}
}

// CPUTime runs work, and returns what it has cost however long it had to wait for the disk or for a core.
func CPUTime(work func()) time.Duration {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var before, after unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &before)
	work()
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &after)
	return time.Duration(after.Nano() - before.Nano())
}
