package clientport

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

// These run on synctest's clock, so times are exact, and a goroutine that is left behind fails them.

const holdTTL = 2 * time.Second

func takes(t *testing.T, want time.Duration, what string, do func()) {
	t.Helper()
	began := time.Now()
	if do(); time.Since(began) != want {
		t.Errorf("%s took %s, want %s", what, time.Since(began), want)
	}
}

func (h *Hold) mustBegin(t *testing.T) {
	t.Helper()
	if !h.Begin(t.Context(), holdTTL) {
		t.Fatal("the hold was refused")
	}
}

func TestAHoldWhoseCallerDiesExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var h Hold
		h.mustBegin(t)
		takes(t, holdTTL, "a write", func() { check(t, h.Enter(t.Context())) })
	})
}

func TestAReleaseLetsWritesGoAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var h Hold
		h.mustBegin(t)
		time.AfterFunc(time.Millisecond, h.Release)
		takes(t, time.Millisecond, "a write", func() { check(t, h.Enter(t.Context())) })
	})
}

func TestAHoldWaitsForEveryWriteInFlight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var h Hold
		for _, lasts := range []time.Duration{100 * time.Millisecond, 300 * time.Millisecond} {
			check(t, h.Enter(t.Context()))
			time.AfterFunc(lasts, h.Leave)
		}
		takes(t, 300*time.Millisecond, "the hold", func() { h.mustBegin(t) })
	})
}

func TestAWriteThatHangsEndsTheHold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var h Hold
		check(t, h.Enter(t.Context()))
		takes(t, holdTTL/2, "the hold", func() {
			if h.Begin(t.Context(), holdTTL) {
				t.Error("it began with a write in flight")
			}
		})
		takes(t, 0, "the next write", func() { check(t, h.Enter(t.Context())) })
	})
}

func TestAHeldWriteThatGivesUpIsNotWaitedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var h Hold
		h.mustBegin(t)
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if err := h.Enter(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("the write ended with %v", err)
		}
		takes(t, 0, "the next hold", func() { h.mustBegin(t) })
	})
}
