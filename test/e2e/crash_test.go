package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

var stepKinds = []string{"Share", "Amend", "Publish", "AddLearner", "Join", "Promote", "MoveLeader", "Drain", "Remove", "Readdress"}

// crashes keeps hosts running that are each killed once at every point named in a directory.
type crashes struct {
	c       *cluster
	dir     string
	ctx     context.Context
	running sync.WaitGroup
}

func (c *cluster) crashing(points ...string) *crashes {
	ctx, stop := context.WithCancel(c.ctx)
	k := &crashes{c: c, dir: c.t.TempDir(), ctx: ctx}
	c.t.Cleanup(func() {
		stop()
		k.running.Wait()
	})
	k.arm(points...)
	return k
}

func (k *crashes) arm(points ...string) {
	for _, point := range points {
		k.c.must(os.WriteFile(filepath.Join(k.dir, point), nil, 0o600))
	}
}

// start starts the hosts once.
func (k *crashes) start(hosts ...*sandbox.Host) {
	for _, h := range hosts {
		k.c.startWith(h, "ETCDPIVOT_CRASH_DIR="+k.dir)
	}
}

// pausedAt waits until a host is held at a point that was armed as pause-POINT.
func (k *crashes) pausedAt(point string) (resume func()) {
	paused := filepath.Join(k.dir, "paused-"+point)
	k.c.appears(paused)
	return func() { k.c.must(os.Remove(paused)) }
}

// keep starts the hosts, and starts each again whenever it is killed.
func (k *crashes) keep(hosts ...*sandbox.Host) {
	for _, h := range hosts {
		cmd := h.Command()
		cmd.Env = []string{"ETCDPIVOT_CRASH_DIR=" + k.dir}
		p, err := h.Spawn(cmd)
		k.c.must(err)
		k.running.Go(func() {
			for ; err == nil; p, err = h.Spawn(cmd) {
				var code int
				if code, err = p.Wait(k.ctx); err != nil || code == 0 && h.Name == api.BootstrapName {
					return
				}
				if code != killed && code != 0 {
					k.c.t.Errorf("%s exited with %d", h.Name, code)
					return
				}
			}
		})
	}
}

func (k *crashes) left() (points []string) {
	entries, _ := os.ReadDir(k.dir)
	for _, entry := range entries {
		points = append(points, entry.Name())
	}
	return points
}

func (k *crashes) passed(point string) error {
	if slices.Contains(k.left(), point) {
		return fmt.Errorf("no process has reached %s", point)
	}
	return nil
}

func (c *cluster) bootstrapSucceeds() {
	c.t.Helper()
	c.logSays(api.BootstrapName, "This host may be destroyed")
}

func TestKilledAroundEveryKindOfStep(t *testing.T) {
	t.Parallel()
	for _, when := range []string{"before-", "after-"} {
		t.Run(when+"each", func(t *testing.T) {
			c := start(t, sandbox.Options{HoldAt: api.StageStartBootstrap, Configure: withOneAddress})
			points := []string{"founding", "invited", "started"}
			for _, kind := range stepKinds {
				points = append(points, when+kind)
			}
			k := c.crashing(points...)
			k.keep(c.Bootstrap())
			c.must(errors.Join(c.Client().Start(), c.StartKubernetes(c.ctx)))
			audit, err := c.StartAudit(c.ctx)
			c.must(err)
			c.seed()
			c.linearizably(func() {
				c.must(c.WriteKubeconfig(c.Config().Publish.Kubeconfig))
				// A host that cannot ask for the config has it sent.
				first := c.Host("cp-1")
				c.must(first.BlockOutbound(2382))
				k.keep(first)
				c.eventually(func() error { return k.passed(when + "Share") })
				c.must(first.Heal())
				k.keep(c.Nodes()[1:]...)
				c.bootstrapSucceeds()
				c.healthy()
				// A crash may have moved leadership already, and then only a stop does it on purpose.
				for k.passed(when+"MoveLeader") != nil {
					_, err := c.leader().Stop(c.ctx)
					c.must(err)
					c.healthy()
				}
				moved := c.Host("cp-2")
				if moved.Name == c.leader().Name {
					moved = c.Host("cp-3")
				}
				c.must(moved.SetAddresses(netip.PrefixFrom(c.Address(42), 24)))
				c.until("the move is followed", func(s api.Status) bool { return member(s, moved.Name).Address == c.Address(42) })
				c.published().match(c.healthy())
			})
			equal(t, "points that were never reached", k.left(), nil)
			c.hasOnlyItsNodes()
			c.holdsSeed(c.Nodes()...)
			_, err = audit.Stop(c.ctx)
			c.must(err)
		})
	}
}

func TestKilledAroundEveryStepOfUpkeep(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, HoldAt: api.StageStartBootstrap, Configure: with(foundOnNode, quota(16*api.MiB))})
	k := c.crashing()
	for _, kind := range []string{"BackUp", "Compact", "Defragment", "Disarm", "Restart"} {
		k.arm("before-"+kind, "after-"+kind)
	}
	k.keep(c.Nodes()...)
	c.must(c.Client().Start())
	c.eventually(func() error { return k.passed("after-BackUp") })
	c.healthy()
	c.seed()

	c.linearizably(func() {
		c.churnUntilFull()
		c.eventually(func() error { return k.passed("after-Disarm") })
		c.healthy()
		// Free pages may have filled the quota before the history did, and then nothing had to be compacted.
		if k.passed("after-Compact") != nil {
			c.run("defrag")
			c.healthy()
		}
		c.expect(c.apply(quota(64*api.MiB)), 0)
		c.eventually(func() error { return k.passed("after-Restart") })
	})

	status := c.healthy()
	equal(t, "points that were never reached", k.left(), nil)
	equal(t, "up to date, and backed up", []bool{status.Is(api.ConditionUpToDate), status.Is(api.ConditionBackedUp)}, []bool{true, true})
	c.put("/afterwards")
	c.holdsSeed(c.Nodes()...)
}

func TestPartitionedAtEveryStage(t *testing.T) {
	c := start(t, sandbox.Options{HoldAt: api.StageStartBootstrap, Configure: func(cfg *api.Cluster) { cfg.Bootstrap.Removal = api.RemovalManual }})
	boot, kubeconfig := c.Bootstrap(), c.Config().Publish.Kubeconfig
	cutOff := func(h *sandbox.Host, stage api.Stage, meanwhile func()) {
		t.Helper()
		c.must(h.Partition())
		meanwhile()
		c.until(h.Name+" is missed at "+string(stage), func(s api.Status) bool {
			return s.Stage.Reached(stage) && slices.ContainsFunc(s.Hosts, func(seen api.HostStatus) bool { return seen.Name == h.Name && !seen.Reachable })
		})
		c.must(h.Heal())
	}
	k := c.crashing()
	c.linearizably(func() {
		cutOff(boot, api.StageStartBootstrap, func() {
			k.start(boot, c.Host("cp-1"))
			c.must(c.Client().Start())
		})
		c.must(c.StartKubernetes(c.ctx))
		c.seed()
		c.says("cp-1 has caught up")
		cutOff(boot, api.StagePublishEndpoints, func() { c.must(c.WriteKubeconfig(kubeconfig)) })
		c.reach(api.StageScaleUp)
		cutOff(c.Host("cp-1"), api.StageScaleUp, func() { k.start(c.Nodes()[1:]...) })
		c.says("etcdpivot release")
		c.must(os.Remove(kubeconfig))
		c.must(c.published().configMaps.Delete(c.ctx, "etcd-endpoints", metav1.DeleteOptions{}))
		c.run("release")
		c.reach(api.StageHandOver)
		// With a node out of reach, the stage that is observed falls back to ScaleUp.
		cutOff(c.Host("cp-2"), api.StageScaleUp, func() {
			k.arm("pause-before-Remove")
			c.must(c.WriteKubeconfig(kubeconfig))
		})
		// The leader is cut off between deciding on the removal and asking etcd for it.
		resume := k.pausedAt("before-Remove")
		cutOff(c.leader(), api.StageScaleUp, resume)
		c.exits(api.BootstrapName, 0)
		c.healthy()
		cutOff(c.leader(), api.StageComplete, func() {})
		c.published().match(c.healthy())
	})
	c.hasOnlyItsNodes()
	c.holdsSeed(c.Nodes()...)
}
