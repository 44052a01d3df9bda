package wake

import (
	"context"
	"time"
)

// patienceSteps is how many sleeps a limit is divided into. A freeze of any length uses up one.
const patienceSteps = 30

// WithPatience is context.WithTimeout for a limit that runs only while this process does. After a freeze an ordinary
// timeout would blame whoever was frozen with it. The context's cause is context.DeadlineExceeded once the limit is up.
func WithPatience(parent context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(parent)
	go func() {
		for range patienceSteps {
			if !Sleep(ctx, limit/patienceSteps) {
				return
			}
		}
		cancel(context.DeadlineExceeded)
	}()
	return ctx, func() { cancel(nil) }
}
