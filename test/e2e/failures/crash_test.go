package failures

import (
	"errors"
	"net/netip"
	"os"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

func TestKilledAroundEveryKindOfStep(t *testing.T) {
	t.Parallel()
	for _, when := range []string{"before-", "after-"} {
		t.Run(when+"each", func(t *testing.T) {
			c := e2e.Start(t, sandbox.Options{HoldAt: api.StageStartBootstrap, Configure: e2e.WithOneAddress})
			points := []string{"founding", "invited", "started"}
			for _, kind := range e2e.StepKinds {
				points = append(points, when+kind)
			}
			k := c.Crashing(points...)
			k.Keep(c.Bootstrap())
			c.Must(errors.Join(c.Client().Start(), c.StartKubernetes(c.Ctx)))
			audit, err := c.StartAudit(c.Ctx)
			c.Must(err)
			c.Seed()
			c.Linearizably(func() {
				c.Must(c.WriteKubeconfig(c.Config().Publish.Kubeconfig))
				// A host that cannot ask for the config has it sent.
				first := c.Host("cp-1")
				c.Must(first.BlockOutbound(2382))
				k.Keep(first)
				c.Eventually(func() error { return k.Passed(when + "Share") })
				c.Must(first.Heal())
				k.Keep(c.Nodes()[1:]...)
				c.BootstrapSucceeds()
				c.Healthy()
				// A crash may have moved leadership already, and then only a stop does it on purpose.
				for k.Passed(when+"MoveLeader") != nil {
					_, err := c.Leader().Stop(c.Ctx)
					c.Must(err)
					c.Healthy()
				}
				moved := c.Host("cp-2")
				if moved.Name == c.Leader().Name {
					moved = c.Host("cp-3")
				}
				c.Must(moved.SetAddresses(netip.PrefixFrom(c.Address(42), 24)))
				c.Until("the move is followed", func(s api.Status) bool { return e2e.Member(s, moved.Name).Address == c.Address(42) })
				c.Published().Match(c.Healthy())
			})
			e2e.Equal(t, "points that were never reached", k.Left(), nil)
			c.HasOnlyItsNodes()
			c.HoldsSeed(c.Nodes()...)
			_, err = audit.Stop(c.Ctx)
			c.Must(err)
		})
	}
}

func TestKilledAroundEveryStepOfUpkeep(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, HoldAt: api.StageStartBootstrap, Configure: e2e.With(e2e.FoundOnNode, e2e.Quota(16*api.MiB))})
	k := c.Crashing()
	for _, kind := range []string{"BackUp", "Compact", "Defragment", "Disarm", "Restart"} {
		k.Arm("before-"+kind, "after-"+kind)
	}
	k.Keep(c.Nodes()...)
	c.Must(c.Client().Start())
	c.Eventually(func() error { return k.Passed("after-BackUp") })
	c.Healthy()
	c.Seed()

	c.Linearizably(func() {
		c.ChurnUntilFull()
		c.Eventually(func() error { return k.Passed("after-Disarm") })
		c.Healthy()
		// Free pages may have filled the quota before the history did, and then nothing had to be compacted.
		if k.Passed("after-Compact") != nil {
			c.Run("defrag")
			c.Healthy()
		}
		c.Expect(c.Apply(e2e.Quota(64*api.MiB)), 0)
		c.Eventually(func() error { return k.Passed("after-Restart") })
	})

	status := c.Healthy()
	e2e.Equal(t, "points that were never reached", k.Left(), nil)
	e2e.Equal(t, "up to date, and backed up", []bool{status.Is(api.ConditionUpToDate), status.Is(api.ConditionBackedUp)}, []bool{true, true})
	c.Put("/afterwards")
	c.HoldsSeed(c.Nodes()...)
}

func TestPartitionedAtEveryStage(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{HoldAt: api.StageStartBootstrap, Configure: func(cfg *api.Cluster) { cfg.Bootstrap.Removal = api.RemovalManual }})
	boot, kubeconfig := c.Bootstrap(), c.Config().Publish.Kubeconfig
	cutOff := func(h *sandbox.Host, stage api.Stage, meanwhile func()) {
		t.Helper()
		c.Must(h.Partition())
		meanwhile()
		c.Until(h.Name+" is missed at "+string(stage), func(s api.Status) bool {
			return s.Stage.Reached(stage) && slices.ContainsFunc(s.Hosts, func(seen api.HostStatus) bool { return seen.Name == h.Name && !seen.Reachable })
		})
		c.Must(h.Heal())
	}
	k := c.Crashing()
	c.Linearizably(func() {
		cutOff(boot, api.StageStartBootstrap, func() {
			k.Start(boot, c.Host("cp-1"))
			c.Must(c.Client().Start())
		})
		c.Must(c.StartKubernetes(c.Ctx))
		c.Seed()
		c.Says("cp-1 has caught up")
		cutOff(boot, api.StagePublishEndpoints, func() { c.Must(c.WriteKubeconfig(kubeconfig)) })
		c.Reach(api.StageScaleUp)
		cutOff(c.Host("cp-1"), api.StageScaleUp, func() { k.Start(c.Nodes()[1:]...) })
		c.Says("etcdpivot release")
		c.Must(os.Remove(kubeconfig))
		c.Must(c.Published().ConfigMaps.Delete(c.Ctx, "etcd-endpoints", metav1.DeleteOptions{}))
		c.Run("release")
		c.Reach(api.StageHandOver)
		// With a node out of reach, the stage that is observed falls back to ScaleUp.
		cutOff(c.Host("cp-2"), api.StageScaleUp, func() {
			k.Arm("pause-before-Remove")
			c.Must(c.WriteKubeconfig(kubeconfig))
		})
		// The leader is cut off between deciding on the removal and asking etcd for it.
		resume := k.PausedAt("before-Remove")
		cutOff(c.Leader(), api.StageScaleUp, resume)
		c.Exits(api.BootstrapName, 0)
		c.Healthy()
		cutOff(c.Leader(), api.StageComplete, func() {})
		c.Published().Match(c.Healthy())
	})
	c.HasOnlyItsNodes()
	c.HoldsSeed(c.Nodes()...)
}
