package wake

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Until calls try at once, and then after each interval, until it returns nil or an error that is marked Final.
// If ctx ends first, the error has both its cause and what try was waiting for.
func Until(ctx context.Context, interval time.Duration, try func() error) error {
	return UntilSaying(ctx, interval, func(error) {}, try)
}

// UntilSaying is Until, and passes say the reason for the wait each time that it reads differently.
func UntilSaying(ctx context.Context, interval time.Duration, say func(reason error), try func() error) error {
	var reason error
	for {
		err := try()
		if stop, is := errors.AsType[final](err); is {
			return stop.error
		}
		if err == nil {
			return nil
		}
		// A try that the end of ctx has cut short says nothing about what was being waited for.
		if reason == nil || ctx.Err() == nil && err.Error() != reason.Error() {
			reason = err
			say(reason)
		}
		if !Sleep(ctx, interval) {
			return fmt.Errorf("%w: %w", context.Cause(ctx), reason)
		}
	}
}

type final struct{ error }

// Final marks an error that waiting cannot cure, so that Until returns it as it is. A nil error stays nil.
func Final(err error) error {
	if err == nil {
		return nil
	}
	return final{err}
}
