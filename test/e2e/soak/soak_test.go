//go:build heavy

package soak

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
	"github.com/etcdpivot/etcdpivot/test/internal/livedin"
)

var (
	soakInstalls = flag.Int("installs", 200, "how many randomised installs to run")
	soakSeed     = flag.Uint64("seed", 1, "the seed of the first install; each further one adds 1")
)

// TestSoak runs installs whose shape, crash points and faults a seed decides. The timing is the machine's.
// Every fourth starts from a lived-in database, so that its faults also hit members that are receiving a copy.
func TestSoak(t *testing.T) {
	var operations, crashed, faults atomic.Int64
	t.Cleanup(func() {
		t.Logf("%d installs: %d kills at crash points, %d other faults, %d operations checked", *soakInstalls, crashed.Load(), faults.Load(), operations.Load())
	})
	for seed := *soakSeed; seed < *soakSeed+uint64(*soakInstalls); seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			r := rand.New(rand.NewPCG(seed, 0))
			opts := sandbox.Options{NoKube: r.IntN(10) > 0, IPv6: r.IntN(4) == 0, Nodes: []int{1, 3, 3, 3, 5}[r.IntN(5)]}
			if r.IntN(5) == 0 {
				opts.Configure = e2e.FoundOnNode
			}
			db, livedIn := e2e.Database(t, livedin.Small), seed%4 == 0
			c := e2e.Start(t, db.Options(opts))
			points := []string{"founding", "invited", "started"}
			for _, kind := range e2e.StepKinds {
				points = append(points, "before-"+kind, "after-"+kind)
			}
			points = slices.DeleteFunc(points, func(string) bool { return r.IntN(8) > 0 })
			k, founder := c.Crashing(points...), c.Host(c.Config().Founder())
			if livedIn {
				c.Must(errors.Join(db.Found(c.Ctx, c.Sandbox), founder.Kill()))
			}
			k.Keep(founder)
			c.Must(c.Client().Start())
			if !opts.NoKube {
				c.Must(errors.Join(c.StartKubernetes(c.Ctx), c.WriteKubeconfig(c.Config().Publish.Kubeconfig)))
			}
			c.Seed()
			install := func() {
				started := []*sandbox.Host{founder}
				for _, i := range r.Perm(len(c.Nodes())) {
					if h := c.Nodes()[i]; h.Name != founder.Name {
						k.Keep(h)
						started = append(started, h)
					}
					if r.IntN(2) == 0 {
						injure(c, r, started[r.IntN(len(started))])
						faults.Add(1)
					}
				}
				if c.Config().HasBootstrapHost() {
					c.BootstrapSucceeds()
				}
				c.Healthy()
			}
			checked := func() { operations.Add(int64(c.Linearizably(install))) }
			if livedIn {
				t.Log(c.UnderUsualLoad(db, seed, checked))
				c.HoldsDatabase(db, c.Nodes()...)
			} else {
				checked()
			}
			crashed.Add(int64(len(points) - len(k.Left())))
			c.HasOnlyItsNodes()
			c.HoldsSeed(c.Nodes()...)
		})
	}
}

// injure picks a moment, a fault and how long it lasts. Its sleeps are the schedule, and wait for nothing.
func injure(c *e2e.Cluster, r *rand.Rand, h *sandbox.Host) {
	time.Sleep(time.Duration(r.IntN(600)) * time.Millisecond)
	names := []string{"kill", "freeze", "partition"}
	pick, lasts := r.IntN(len(names)), time.Duration(r.IntN(3000))*time.Millisecond
	c.T.Logf("%s %s, and wait %s", names[pick], h.Name, lasts)
	c.Must([]func() error{h.Kill, h.Freeze, h.Partition}[pick]())
	time.Sleep(lasts)
	c.Must(h.Heal())
}
