// Package outside runs other projects' test suites against a sandbox. It is a module of its own, so that their
// dependencies stay out of etcdpivot's.
package outside

import (
	"context"
	"flag"
	"io"
	"log"
	"os"
	"testing"
	"time"

	"google.golang.org/grpc/grpclog"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/programs"
)

var patience = flag.Duration("patience", 5*time.Minute, "when to give a sandbox up; it only ends a test that hangs")

// binary is etcdpivot as it is released, and moduleDir is this package's directory.
var binary, moduleDir string

func TestMain(m *testing.M) {
	// The clients would log every connection that a fault breaks.
	grpclog.SetLoggerV2(grpclog.NewLoggerV2(io.Discard, io.Discard, os.Stderr))
	var err error
	if moduleDir, err = os.Getwd(); err != nil {
		log.Fatal(err)
	}
	// The binary must be built in etcdpivot's own module, with that module's versions.
	if err = os.Chdir("../.."); err == nil {
		binary, err = programs.Etcdpivot("plain")
	}
	if err != nil {
		log.Fatal(err)
	}
	m.Run()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), *patience)
	t.Cleanup(cancel)
	return ctx
}

// awaitHealthy waits for a cluster with nothing left to do, in an observation made after the call.
func awaitHealthy(ctx context.Context, t *testing.T, s *sandbox.Sandbox) api.Status {
	t.Helper()
	since := time.Now()
	status, err := s.WaitFor(ctx, func(s api.Status) bool {
		return s.ObservedAt.After(since) && s.Stage.Reached(api.StageComplete) && s.Unhealthy() == "" && s.WaitingFor == "" && s.Is(api.ConditionNodesServing)
	})
	must(t, err)
	return status
}
