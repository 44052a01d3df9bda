// Package wake lets goroutines wait for a change without missing one.
package wake

import (
	"context"
	"sync"
	"time"
)

// Epoch counts the changes so far. Take it before reading the state, and wait on it after.
type Epoch uint64

// Signal announces changes to any number of waiters. Its zero value is ready.
type Signal struct {
	mu    sync.Mutex
	epoch Epoch
	next  chan struct{}
}

// Notify wakes every waiter.
func (s *Signal) Notify() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.epoch++
	if s.next != nil {
		close(s.next)
		s.next = nil
	}
}

// Epoch returns the present epoch.
func (s *Signal) Epoch() Epoch {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.epoch
}

// Since returns a channel that is closed once the epoch has passed.
func (s *Signal) Since(epoch Epoch) <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.epoch != epoch {
		passed := make(chan struct{})
		close(passed)
		return passed
	}
	if s.next == nil {
		s.next = make(chan struct{})
	}
	return s.next
}

// Wait blocks until the epoch has passed or limit is up. It returns false if ctx has ended.
func (s *Signal) Wait(ctx context.Context, epoch Epoch, limit time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-s.Since(epoch):
	case <-time.After(limit):
	}
	return ctx.Err() == nil
}

// Until returns a context that also ends once the epoch has passed.
func (s *Signal) Until(ctx context.Context, epoch Epoch) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		select {
		case <-s.Since(epoch):
		case <-ctx.Done():
		}
	}()
	return ctx, cancel
}

// Sleep pauses, and returns false if ctx has ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err() == nil
}
