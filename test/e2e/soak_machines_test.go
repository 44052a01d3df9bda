//go:build soak

package e2e

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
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
			c := start(t, sandbox.Options{HoldAt: api.StageStartBootstrap, NoKube: true, IPv6: r.IntN(4) == 0, Configure: onlyReplicas})
			k := c.crashing()
			arm := func(points ...string) {
				for _, kind := range stepKinds {
					points = append(points, "before-"+kind, "after-"+kind)
				}
				points = slices.DeleteFunc(points, func(point string) bool { return r.IntN(4) > 0 || slices.Contains(k.left(), point) })
				k.arm(points...)
				crashed.Add(int64(len(points)))
			}
			// A script runs a command again until it succeeds. Only a usage error would never pass.
			insist := func(h *sandbox.Host, args ...string) {
				c.eventually(func() error {
					result := h.Run(c.ctx, sandbox.Command{Args: append([]string{binary}, args...), Env: append(h.Env(), "ETCDPIVOT_CRASH_DIR="+k.dir)})
					if result.ExitCode == 2 {
						t.Fatal(result.Err())
					}
					return result.Err()
				})
			}
			var machines []*sandbox.Host
			join := func(token string, flags ...string) {
				h := c.machine(len(machines))
				arm("join-drawn", "join-enrolled", "join-issuer")
				insist(h, append([]string{"join", "--token", token, "--name", h.Name, "--out", h.Assets()}, flags...)...)
				k.keep(h)
				machines = append(machines, h)
			}
			// Four uses are just enough, so a join that counted twice would fail.
			token, id := c.token("--uses", "4")
			k.keep(c.Bootstrap())
			c.must(c.Client().Start())
			c.seed()
			operations.Add(int64(c.linearizably(func() {
				for range 3 {
					join(token)
				}
				c.healthy()
				c.bootstrapSucceeds()
				join(token, "--join", machines[0].Address().String())
				old := machines[r.IntN(3)]
				arm()
				insist(old, "leave")
				machines = slices.DeleteFunc(machines, func(h *sandbox.Host) bool { return h == old })
				rebooted := machines[r.IntN(3)]
				arm("cordon-granted")
				insist(rebooted, "cordon", "--timeout", "1m")
				c.must(rebooted.Kill())
				insist(rebooted, "uncordon", "--timeout", "1m")
				c.healthy()
			})))
			crashed.Add(-int64(len(k.left())))
			c.expect(c.on(machines[0].Name, "token", "list"), 0, id, "4 of 4")
			c.hasMembers(machines[0].Name, machines[1].Name, machines[2].Name)
			c.holdsSeed(machines...)
		})
	}
}
