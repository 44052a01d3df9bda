// Package helper serves the calls for which the agent starts a process that runs no etcd. Such work can crash on damaged
// data, or hang on a backup store, and must not take the agent with it.
package helper

import (
	"context"
	"net/http"

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/restore"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Route serves the calls on data directories and on the backup store.
func Route(mux *http.ServeMux) {
	process.Verify.Accept(mux, func(_ context.Context, dir datadir.Dir) error {
		return classifyDataError(process.CrashOnPanic(dir.Verify))
	})
	process.Locate.Handle(mux, func(_ context.Context, dir datadir.Dir) (state.Position, error) {
		at, err := restore.Locate(dir)
		return at, classifyDataError(err)
	})
	process.Extract.Accept(mux, func(_ context.Context, dir datadir.Dir) error {
		return process.CrashOnPanic(func() error { return restore.Extract(dir) })
	})
	process.Trim.Accept(mux, func(_ context.Context, t datadir.Trimming) error { return process.CrashOnPanic(t.Run) })
	process.ActivateSnapshot.Accept(mux, func(_ context.Context, p restore.Activation) error {
		return process.CrashOnPanic(func() error { return restore.ActivateSnapshot(p) })
	})
	routeBackups(mux)
}

// classifyDataError marks a failure that is no evidence of damaged data, so that process.CallIsolated can tell the difference.
func classifyDataError(err error) error {
	if datadir.IsSystemError(err) {
		return fail.NotYet.Wrap(err)
	}
	return err
}
