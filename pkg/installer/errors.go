package installer

import (
	"context"
	"errors"
	"runtime"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

// The kinds of failure, for errors.Is. After an error of none of these kinds, repeat the call.
var (
	// ErrInvalid means that the options, the config or the bundle are wrong, and that nothing was changed.
	// For a bad config, errors.As also finds an api.Problems that names each field.
	ErrInvalid = errors.New("invalid input")
	// ErrRefused means that the call was unsafe or not allowed, and that nothing was changed.
	ErrRefused = errors.New("refused")
	// ErrTimeout means that the context's deadline passed. A call that was cancelled matches context.Canceled instead.
	ErrTimeout = errors.New("timed out")
	// ErrRolledBack ends a wait for UpToDate, because the rollout was undone and only another apply can meet it.
	ErrRolledBack = errors.New("rolled back")
)

// kindError adds kinds to an error, and keeps its message.
type kindError struct {
	error
	kinds []error
}

func (e kindError) Unwrap() []error { return append([]error{e.error}, e.kinds...) }

// classify gives an error of the internal packages its public kind.
func classify(ctx context.Context, err error) error {
	_, badConfig := errors.AsType[api.Problems](err)
	switch {
	case err == nil:
		return nil
	case badConfig, fail.Invalid.Is(err):
		return kindError{err, []error{ErrInvalid}}
	case fail.Refusal(err):
		return kindError{err, []error{ErrRefused}}
	case errors.Is(err, admin.ErrRolledBack):
		return kindError{err, []error{ErrRolledBack}}
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return kindError{err, []error{ErrTimeout, ctx.Err()}}
	case ctx.Err() != nil:
		return kindError{err, []error{ctx.Err()}}
	}
	return err
}

// checkHost refuses a call that would change this machine if it is not Linux, or if ctx has already ended.
func checkHost(ctx context.Context) error {
	if runtime.GOOS != "linux" {
		return fail.Invalid.Errorf("this is for the cluster's hosts, which run Linux; run it there")
	}
	return context.Cause(ctx)
}

func checkJoin(hosts []string) error {
	for _, host := range hosts {
		if err := api.CheckJoinHost(host); err != nil {
			return fail.Invalid.Errorf("Join: %w", err)
		}
	}
	return nil
}
