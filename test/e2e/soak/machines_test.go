//go:build heavy

package soak

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

var soakFleets = flag.Int("fleets", 40, "how many clusters to install by token, and then replace and reboot a node of")

// TestSoakOfMachines kills the agents around the planner's steps, and the commands between theirs.
func TestSoakOfMachines(t *testing.T) {
	var operations, crashed atomic.Int64
	t.Cleanup(func() {
		t.Logf("%d clusters: %d kills at crash points, %d operations checked", *soakFleets, crashed.Load(), operations.Load())
	})
	for seed := *soakSeed; seed < *soakSeed+uint64(*soakFleets); seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			r := rand.New(rand.NewPCG(seed, 0))
			c := e2e.Start(t, sandbox.Options{HoldAt: api.StageStartBootstrap, NoKube: true, IPv6: r.IntN(4) == 0, Configure: e2e.OnlyReplicas})
			k := c.Crashing()
			arm := func(points ...string) {
				for _, kind := range e2e.StepKinds {
					points = append(points, "before-"+kind, "after-"+kind)
				}
				points = slices.DeleteFunc(points, func(point string) bool { return r.IntN(4) > 0 || slices.Contains(k.Left(), point) })
				k.Arm(points...)
				crashed.Add(int64(len(points)))
			}
			// A script runs a command again until it succeeds. Only a usage error would never pass.
			insist := func(h *sandbox.Host, args ...string) {
				c.Eventually(func() error {
					result := h.Run(c.Ctx, sandbox.Command{Args: append([]string{e2e.Binary}, args...), Env: append(h.Env(), "ETCDPIVOT_CRASH_DIR="+k.Dir)})
					if result.ExitCode == 2 {
						t.Fatal(result.Err())
					}
					return result.Err()
				})
			}
			var machines []*sandbox.Host
			join := func(token string, flags ...string) {
				h := c.Machine(len(machines))
				arm("join-drawn", "join-enrolled", "join-issuer")
				insist(h, append([]string{"join", "--token", token, "--name", h.Name, "--out", h.Assets()}, flags...)...)
				k.Keep(h)
				machines = append(machines, h)
			}
			// Four uses are just enough, so a join that counted twice would fail.
			token, id := c.Token("--uses", "4")
			k.Keep(c.Bootstrap())
			c.Must(c.Client().Start())
			c.Seed()
			operations.Add(int64(c.Linearizably(func() {
				for range 3 {
					join(token)
				}
				c.Healthy()
				c.BootstrapSucceeds()
				join(token, "--join", machines[0].Address().String())
				old := machines[r.IntN(3)]
				arm()
				insist(old, "leave")
				machines = slices.DeleteFunc(machines, func(h *sandbox.Host) bool { return h == old })
				rebooted := machines[r.IntN(3)]
				arm("cordon-granted")
				insist(rebooted, "cordon", "--timeout", "1m")
				c.Must(rebooted.Kill())
				insist(rebooted, "uncordon", "--timeout", "1m")
				c.Healthy()
			})))
			crashed.Add(-int64(len(k.Left())))
			c.Expect(c.On(machines[0].Name, "token", "list"), 0, id, "4 of 4")
			c.HasMembers(machines[0].Name, machines[1].Name, machines[2].Name)
			c.HoldsSeed(machines...)
		})
	}
}
