package controller

import (
	"context"
	"sync"
	"time"
)

// failureMemory is how long after a failure, on top of the call's timeout, a probe does not wait for the next answer.
const failureMemory = 1500 * time.Millisecond

// probe makes the same call repeatedly. It does not wait for a peer that has just failed to answer, or one dead host
// would add a timeout to every step.
type probe[T any] struct {
	mu       sync.Mutex
	err      error
	failedAt time.Time
	retrying bool
}

// ask returns the answer or the recent failure. If a retry in the background works, recovered is called.
func (p *probe[T]) ask(ctx context.Context, limit time.Duration, question func(context.Context) (T, error), recovered func()) (answer T, err error) {
	p.mu.Lock()
	if p.err == nil || time.Since(p.failedAt) > limit+failureMemory {
		p.mu.Unlock()
		return p.try(ctx, limit, question)
	}
	defer p.mu.Unlock()
	if !p.retrying {
		p.retrying = true
		go func() {
			_, err := p.try(context.WithoutCancel(ctx), limit, question)
			p.mu.Lock()
			p.retrying = false
			p.mu.Unlock()
			if err == nil {
				recovered()
			}
		}()
	}
	return answer, p.err
}

func (p *probe[T]) try(ctx context.Context, limit time.Duration, question func(context.Context) (T, error)) (T, error) {
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	answer, err := question(limited)
	// A caller who gave up has learnt nothing about the other side.
	if ctx.Err() == nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.err, p.failedAt = err, time.Now()
	}
	return answer, err
}

func (p *probe[T]) forget() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.err = nil
}
