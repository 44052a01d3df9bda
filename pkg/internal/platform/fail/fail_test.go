package fail_test

import (
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

func TestOutermostKindCountsAndTheCauseStays(t *testing.T) {
	for want, err := range map[fail.Kind]error{
		fail.Failed:  io.EOF,
		fail.Busy:    fail.Busy.Errorf("reading: %w", io.EOF),
		fail.Stale:   fmt.Errorf("reading: %w", fail.Stale.Wrap(io.EOF)),
		fail.Unsafe:  fail.Unsafe.Wrap(fail.NotYet.Wrap(io.EOF)),
		fail.Invalid: errors.Join(io.ErrClosedPipe, fail.Invalid.Wrap(io.EOF)),
	} {
		if !want.Is(err) || fail.NotYet.Is(err) || !errors.Is(err, io.EOF) {
			t.Errorf("%v is %s, want %s caused by EOF", err, fail.KindOf(err), want)
		}
	}
}

func TestNilHasNoKind(t *testing.T) {
	if fail.Invalid.Wrap(nil) != nil || fail.Failed.Is(nil) {
		t.Error("nil became a failure")
	}
}
