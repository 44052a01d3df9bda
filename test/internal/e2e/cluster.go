package e2e

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/slots"
)

var Patience = flag.Duration("patience", 3*time.Minute, "when to give a sandbox up; no measure of speed, it only ends a test that hangs")

// Cluster is a sandbox whose methods end the test when they fail.
type Cluster struct {
	*sandbox.Sandbox
	T   *testing.T
	Ctx context.Context
	// Damaged means that the test has changed a member's data. In every other test, a difference is a false alarm.
	Damaged bool
	// OwnStores means that each host has a backup directory of its own.
	OwnStores bool
}

// Start makes the test parallel, waits for room on the machine, and starts a sandbox.
func Start(t *testing.T, opts sandbox.Options) *Cluster {
	t.Helper()
	t.Parallel()
	return StartAnother(t, opts)
}

// StartAnother is Start for a test that is parallel already.
func StartAnother(t *testing.T, opts sandbox.Options) *Cluster {
	t.Helper()
	if opts.NoKube {
		slots.Take(t, slots.Sandbox)
	} else {
		slots.Take(t, slots.Kubernetes)
		// Under the race detector a loaded member can be silent for so long that the gateway takes it for frozen.
		if *RaceBinary {
			opts.Configure = With(func(cfg *api.Cluster) { cfg.Etcd.Timing = api.TimingSlow }, opts.Configure)
		}
	}
	opts.Binary = Binary
	c := &Cluster{Sandbox: sandbox.StartT(t, opts), T: t}
	var cancel context.CancelFunc
	c.Ctx, cancel = context.WithTimeout(t.Context(), *Patience)
	t.Cleanup(func() {
		cancel()
		logs, _ := filepath.Glob(c.Path("logs", "*.log"))
		for _, path := range logs {
			log := c.Log(strings.TrimSuffix(filepath.Base(path), ".log"))
			if _, report, raced := strings.Cut(log, "DATA RACE"); raced {
				t.Errorf("a data race in %s: %.6000s", path, report)
			}
			if _, report, differs := strings.Cut(log, "The members' data differs"); differs && !c.Damaged {
				t.Errorf("a false alarm in %s: %.300s", path, report)
			}
		}
	})
	return c
}

// FoundOnNode spares a test that is not about the hand-over etcd's five seconds of waiting.
func FoundOnNode(cfg *api.Cluster) { cfg.Bootstrap = api.Bootstrap{Node: cfg.Nodes[0].Name} }

// Installed returns a complete cluster without Kubernetes.
func Installed(t *testing.T, configure ...func(*api.Cluster)) *Cluster {
	t.Helper()
	c := Start(t, sandbox.Options{NoKube: true, Configure: With(append(configure, FoundOnNode)...)})
	c.Healthy()
	return c
}

func With(changes ...func(*api.Cluster)) func(*api.Cluster) {
	return func(cfg *api.Cluster) {
		for _, change := range changes {
			if change != nil {
				change(cfg)
			}
		}
	}
}

func (c *Cluster) Must(err error) {
	c.T.Helper()
	if err != nil {
		c.T.Fatal(err)
	}
}

func (c *Cluster) Until(what string, done func(api.Status) bool) api.Status {
	c.T.Helper()
	status, err := c.WaitFor(c.Ctx, done)
	if err != nil {
		c.T.Fatalf("waiting until %s: %v\n%+v", what, err, status)
	}
	return status
}

func (c *Cluster) Reach(stage api.Stage) api.Status {
	c.T.Helper()
	return c.Until(string(stage), func(s api.Status) bool { return s.Stage.Reached(stage) })
}

// Healthy waits for a cluster with nothing left to do, in an observation made after the call.
func (c *Cluster) Healthy() api.Status {
	c.T.Helper()
	// An agent may answer from a cache that is over a second old, unless it has had news.
	since := time.Now()
	return c.Until("it is healthy", func(s api.Status) bool {
		return s.ObservedAt.After(since) && s.Unhealthy() == "" && s.WaitingFor == "" && s.Is(api.ConditionNodesServing)
	})
}

// Says waits until the status holds all of these words.
func (c *Cluster) Says(words ...string) api.Status {
	c.T.Helper()
	return c.Until(fmt.Sprintf("status says %q", words), func(s api.Status) bool { return ContainsAll(fmt.Sprint(s), words...) })
}

// ContainsAll also finds words that "status" has wrapped.
func ContainsAll(text string, words ...string) bool {
	unwrapped := strings.Join(strings.Fields(text), " ")
	return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) && !strings.Contains(unwrapped, word) })
}

// Eventually polls until check passes, and otherwise fails with its last error.
func (c *Cluster) Eventually(check func() error) {
	c.T.Helper()
	for err := check(); err != nil; {
		select {
		case <-c.Ctx.Done():
			c.T.Fatal(err)
		case <-time.After(50 * time.Millisecond):
		}
		if next := check(); next == nil || c.Ctx.Err() == nil {
			err = next
		}
	}
}

func (c *Cluster) Appears(path string) {
	c.T.Helper()
	c.Eventually(func() error {
		_, err := os.Stat(path)
		return err
	})
}

func (c *Cluster) LogSays(name string, words ...string) {
	c.T.Helper()
	c.Eventually(func() error {
		if !ContainsAll(c.Log(name), words...) {
			return fmt.Errorf("the log of %s lacks %q", name, words)
		}
		return nil
	})
}

func Member(s api.Status, name string) api.MemberStatus {
	for _, m := range s.Members {
		if m.Name == name {
			return m
		}
	}
	return api.MemberStatus{}
}

func Equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}
