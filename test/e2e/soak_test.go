//go:build soak

package e2e

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

var (
	soakInstalls = flag.Int("installs", 200, "how many randomised installs to run")
	soakSeed     = flag.Uint64("seed", 1, "the seed of the first install; each further one adds 1")
)

// TestSoak runs installs whose shape, crash points and faults a seed decides. The timing is the machine's.
func TestSoak(t *testing.T) {
	var operations, crashed, faults atomic.Int64
	t.Cleanup(func() {
		t.Logf("%d installs: %d kills at crash points, %d other faults, %d operations checked", *soakInstalls, crashed.Load(), faults.Load(), operations.Load())
	})
	for seed := *soakSeed; seed < *soakSeed+uint64(*soakInstalls); seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			r := rand.New(rand.NewPCG(seed, 0))
			opts := sandbox.Options{HoldAt: api.StageStartBootstrap, NoKube: r.IntN(10) > 0, IPv6: r.IntN(4) == 0, Nodes: []int{1, 3, 3, 3, 5}[r.IntN(5)]}
			if r.IntN(5) == 0 {
				opts.Configure = foundOnNode
			}
			c := start(t, opts)
			points := []string{"founding", "invited", "started"}
			for _, kind := range stepKinds {
				points = append(points, "before-"+kind, "after-"+kind)
			}
			points = slices.DeleteFunc(points, func(string) bool { return r.IntN(8) > 0 })
			k, founder := c.crashing(points...), c.Host(c.Config().Founder())
			k.keep(founder)
			c.must(c.Client().Start())
			if !opts.NoKube {
				c.must(errors.Join(c.StartKubernetes(c.ctx), c.WriteKubeconfig(c.Config().Publish.Kubeconfig)))
			}
			c.seed()
			operations.Add(int64(c.linearizably(func() {
				started := []*sandbox.Host{founder}
				for _, i := range r.Perm(len(c.Nodes())) {
					if h := c.Nodes()[i]; h.Name != founder.Name {
						k.keep(h)
						started = append(started, h)
					}
					if r.IntN(2) == 0 {
						c.injure(r, started[r.IntN(len(started))])
						faults.Add(1)
					}
				}
				if c.Config().HasBootstrapHost() {
					c.bootstrapSucceeds()
				}
				c.healthy()
			})))
			crashed.Add(int64(len(points) - len(k.left())))
			c.hasOnlyItsNodes()
			c.holdsSeed(c.Nodes()...)
		})
	}
}

// injure picks a moment, a fault and how long it lasts. Its sleeps are the schedule, and wait for nothing.
func (c *cluster) injure(r *rand.Rand, h *sandbox.Host) {
	time.Sleep(time.Duration(r.IntN(600)) * time.Millisecond)
	names := []string{"kill", "freeze", "partition"}
	pick, lasts := r.IntN(len(names)), time.Duration(r.IntN(3000))*time.Millisecond
	c.t.Logf("%s %s, and wait %s", names[pick], h.Name, lasts)
	c.must([]func() error{h.Kill, h.Freeze, h.Partition}[pick]())
	time.Sleep(lasts)
	c.must(h.Heal())
}
