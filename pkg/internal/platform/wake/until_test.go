package wake_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
)

func TestUntil(t *testing.T) {
	starting, catchingUp, refused := errors.New("starting"), errors.New("catching up"), errors.New("refused")
	for name, c := range map[string]struct {
		tries []error
		want  string
		said  []error
	}{
		"it succeeds":              {[]error{starting, starting, catchingUp, nil}, "", []error{starting, catchingUp}},
		"it is refused":            {[]error{starting, wake.Final(refused)}, "refused", []error{starting}},
		"nil is not made an error": {[]error{wake.Final(nil)}, "", nil},
		"the time is up":           {[]error{starting, catchingUp}, "timed out: catching up", []error{starting, catchingUp}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeoutCause(t.Context(), time.Minute, errors.New("timed out"))
				defer cancel()
				var said []error
				err := wake.UntilSaying(ctx, time.Second, func(reason error) { said = append(said, reason) }, func() error {
					if len(c.tries) == 0 {
						<-ctx.Done()
						return ctx.Err()
					}
					next := c.tries[0]
					c.tries = c.tries[1:]
					return next
				})
				if (err == nil) != (c.want == "") || err != nil && err.Error() != c.want || !slices.Equal(said, c.said) {
					t.Errorf("got %v after %v, want %q after %v", err, said, c.want, c.said)
				}
			})
		})
	}
}
