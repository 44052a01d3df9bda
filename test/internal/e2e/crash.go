package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

var StepKinds = []string{"Share", "Amend", "Publish", "AddLearner", "Join", "Promote", "MoveLeader", "Drain", "Remove", "Readdress"}

// crashes keeps hosts running that are each killed once at every point named in a directory.
type crashes struct {
	c       *Cluster
	Dir     string
	ctx     context.Context
	running sync.WaitGroup
}

func (c *Cluster) Crashing(points ...string) *crashes {
	ctx, stop := context.WithCancel(c.Ctx)
	k := &crashes{c: c, Dir: c.T.TempDir(), ctx: ctx}
	c.T.Cleanup(func() {
		stop()
		k.running.Wait()
	})
	k.Arm(points...)
	return k
}

func (k *crashes) Arm(points ...string) {
	for _, point := range points {
		k.c.Must(os.WriteFile(filepath.Join(k.Dir, point), nil, 0o600))
	}
}

// Start starts the hosts once.
func (k *crashes) Start(hosts ...*sandbox.Host) {
	for _, h := range hosts {
		k.c.StartWith(h, "ETCDPIVOT_CRASH_DIR="+k.Dir)
	}
}

// PausedAt waits until a host is held at a point that was armed as pause-POINT.
func (k *crashes) PausedAt(point string) (resume func()) {
	paused := filepath.Join(k.Dir, "paused-"+point)
	k.c.Appears(paused)
	return func() { k.c.Must(os.Remove(paused)) }
}

// Keep starts the hosts, and starts each again whenever it is killed.
func (k *crashes) Keep(hosts ...*sandbox.Host) {
	for _, h := range hosts {
		cmd := h.Command()
		cmd.Env = []string{"ETCDPIVOT_CRASH_DIR=" + k.Dir}
		p, err := h.Spawn(cmd)
		k.c.Must(err)
		k.running.Go(func() {
			for ; err == nil; p, err = h.Spawn(cmd) {
				var code int
				if code, err = p.Wait(k.ctx); err != nil || code == 0 && h.Name == api.BootstrapName {
					return
				}
				if code != Killed && code != 0 {
					k.c.T.Errorf("%s exited with %d", h.Name, code)
					return
				}
			}
		})
	}
}

func (k *crashes) Left() (points []string) {
	entries, _ := os.ReadDir(k.Dir)
	for _, entry := range entries {
		points = append(points, entry.Name())
	}
	return points
}

func (k *crashes) Passed(point string) error {
	if slices.Contains(k.Left(), point) {
		return fmt.Errorf("no process has reached %s", point)
	}
	return nil
}

func (c *Cluster) BootstrapSucceeds() {
	c.T.Helper()
	c.LogSays(api.BootstrapName, "This host may be destroyed")
}

const Killed = 128 + int(syscall.SIGKILL)
