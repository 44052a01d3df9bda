package sandbox_test

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

// onlooker stands for a user's test, and notes what that would be told.
type onlooker struct {
	*testing.T
	failed   bool
	said     strings.Builder
	cleanups []func()
}

func (o *onlooker) Failed() bool      { return o.failed }
func (o *onlooker) Cleanup(fn func()) { o.cleanups = append(o.cleanups, fn) }
func (o *onlooker) Log(args ...any)   { fmt.Fprint(&o.said, args...) }
func (o *onlooker) Skip(args ...any)  { o.end("skipped: ", args) }
func (o *onlooker) Fatal(args ...any) { o.end("failed: ", args) }

func (o *onlooker) end(how string, args []any) {
	o.Log(how + fmt.Sprint(args...))
	runtime.Goexit()
}

func (o *onlooker) run(test func()) (said string) {
	var running sync.WaitGroup
	running.Go(test)
	running.Wait()
	for _, cleanup := range o.cleanups {
		cleanup()
	}
	return o.said.String()
}

func TestUnsupportedMachineSkipsUnlessRequired(t *testing.T) {
	for required, want := range map[string]string{"": "skipped: ", "1": "failed: "} {
		t.Setenv("ETCDPIVOT_REQUIRE_SANDBOX", required)
		user := &onlooker{T: t}
		said := user.run(func() { sandbox.StartT(user, sandbox.Options{KubeBinDir: t.TempDir()}) })
		if !strings.HasPrefix(said, want) || !strings.Contains(said, "kube-apiserver") {
			t.Errorf("with %q, the test was told %q", required, said)
		}
	}
}

func TestLogsAreShownOnlyOnFailure(t *testing.T) {
	opts := sandbox.Options{NoKube: true, Nodes: 1, HoldAt: api.StageScaleUp}
	// This one skips the test where no sandbox can run.
	sandbox.StartT(t, sandbox.Options{NoKube: true, HoldAt: api.StageStartBootstrap})
	for _, failed := range []bool{false, true} {
		user, dir := &onlooker{T: t, failed: failed}, "."
		said := user.run(func() {
			s := sandbox.StartT(user, opts)
			if _, err := s.Wait(t.Context(), api.StageScaleUp); err != nil {
				t.Error(err)
			}
			dir = s.Path()
		})
		if shown := strings.Contains(said, "--- etcd-bootstrap\n") && strings.Contains(said, "StartBootstrap"); shown != failed {
			t.Errorf("failed: %t; the test was told %q", failed, said)
		}
		if _, err := os.Stat(dir); err == nil {
			t.Errorf("%s is left", dir)
		}
	}
}
