package store

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/progress"
)

const (
	// StallLimit ends a save that hangs, since its open stream keeps the member from being defragmented.
	StallLimit = 30 * time.Second
	// cleanUpStallLimit applies instead once the save is cancelled, when it only has to remove what it wrote.
	cleanUpStallLimit = 3 * time.Second
)

var errStalled = fmt.Errorf("it made no progress for %s, and was abandoned; check that the store and the member respond", StallLimit)

// Watchdog gives up on work that has stopped making progress.
type Watchdog chan struct{}

func NewWatchdog() Watchdog { return make(Watchdog, 1) }

// Reset reports progress. It never blocks, and does nothing on a nil watchdog.
func (w Watchdog) Reset() {
	select {
	case w <- struct{}{}:
	default:
	}
}

// Reader counts every read from r as progress.
func (w Watchdog) Reader(r io.Reader) io.Reader {
	return progress.Reader(r, 0, func(_, _ int64) { w.Reset() })
}

// Run returns the result of work, or else why it was cancelled. A system call on a dead mount
// cannot be interrupted, so work has a goroutine of its own, which may outlive the call.
func (w Watchdog) Run(ctx context.Context, work func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	result := make(chan error, 1)
	go func() { result <- work(ctx) }()
	for limit, cancelled := StallLimit, ctx.Done(); ; {
		select {
		case err := <-result:
			return err
		case <-w:
		case <-cancelled:
			limit, cancelled = cleanUpStallLimit, nil
		case <-time.After(limit):
			if cancelled == nil {
				return context.Cause(ctx)
			}
			cancel(errStalled)
		}
	}
}

// CauseOf prefers the reason for an interruption to whatever broke because of it.
func CauseOf(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
