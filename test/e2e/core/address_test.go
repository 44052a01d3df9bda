package core

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/netip"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

func TestHostsFindAndKeepTheirAddresses(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, HoldAt: api.StageStartBootstrap, Configure: e2e.With(e2e.WithoutAddresses, e2e.FoundOnNode, func(cfg *api.Cluster) {
		cfg.ExcludeAddresses = []api.Network{{Prefix: netip.MustParsePrefix("10.77.0.3/32")}}
	})})
	// The first address is the one that traffic leaves from, and here it is a VIP.
	c.Must(c.Host("cp-2").SetAddresses(e2e.Prefixes("10.77.0.3/24", "10.77.0.12/24")...))
	c.Must(c.Host("cp-3").SetAddresses(e2e.Prefixes("10.77.0.13/24", "fd77::13/64")...))
	c.Must(c.Host("cp-1").Start())
	for _, name := range []string{"cp-2", "cp-3", sandbox.ClientHost} {
		c.Must(c.Host(name).Start("--join", "10.77.0.11"))
	}
	look := func() (status api.Status) {
		c.Eventually(func() error { return c.Etcdpivot(c.Ctx, "status", "--check", "--join", "10.77.0.11").Err() })
		c.Must(json.Unmarshal([]byte(c.Run("status", "-o", "json", "--join", "10.77.0.11")), &status))
		return status
	}
	c.Expect(c.Etcdpivot(c.Ctx, "status"), 2, "--join")
	before := look()
	e2e.Equal(t, "address of cp-2", e2e.Member(before, "cp-2").Address.String(), "10.77.0.12")
	// The admin bundle remembers where the hosts were.
	c.Expect(c.Etcdpivot(c.Ctx, "status"), 0, "10.77.0.12")

	// After a reboot cp-3 lists its addresses in another order, and has one that would now win. It needs no --join.
	c.Must(c.Host("cp-3").Kill())
	c.Eventually(func() error {
		if c.Etcdpivot(c.Ctx, "status", "--check", "--join", "10.77.0.11").ExitCode == 0 {
			return errors.New("cp-3 is not missed")
		}
		return nil
	})
	c.Must(errors.Join(c.Host("cp-3").SetAddresses(e2e.Prefixes("fd77::13/64", "10.77.0.4/24", "10.77.0.13/24")...), c.Host("cp-3").Start()))
	after := e2e.Member(look(), "cp-3")
	e2e.Equal(t, "cp-3", []string{after.ID.String(), after.Address.String()}, []string{e2e.Member(before, "cp-3").ID.String(), "10.77.0.13"})
}

func TestMovedNodeKeepsItsData(t *testing.T) {
	t.Parallel()
	moved := netip.MustParseAddr("10.77.0.42")
	check := func(c *e2e.Cluster, h *sandbox.Host, before api.Status) {
		c.Until("it serves at its new address", func(s api.Status) bool {
			return e2e.Member(s, h.Name).Address == moved && e2e.Member(s, h.Name).Serving
		})
		e2e.Equal(c.T, "member", e2e.Member(c.Healthy(), h.Name).ID, e2e.Member(before, h.Name).ID)
		e2e.Equal(c.T, "data set aside", c.SetAside(h), nil)
		// A stock client checks the certificate against the new address.
		c.HoldsSeed(h)
	}
	t.Run("found in machineNetworks", func(t *testing.T) {
		c := e2e.Installed(t, e2e.WithOneAddress)
		c.Seed()
		h, before := c.Host("cp-3"), c.Healthy()
		c.Must(h.SetAddresses(netip.PrefixFrom(moved, 24)))
		check(c, h, before)
	})
	t.Run("applied while it is off", func(t *testing.T) {
		c := e2e.Installed(t)
		c.Seed()
		h, before := c.Host("cp-3"), c.Healthy()
		c.Must(errors.Join(h.Kill(), h.SetAddresses(netip.PrefixFrom(moved, 24)), h.Start()))
		c.Answers(h, "/readyz", http.StatusServiceUnavailable, "10.77.0.13", "10.77.0.42", "apply a config with its new address")
		c.Expect(c.Apply(func(cfg *api.Cluster) { cfg.Nodes[2].Address = moved }), 0)
		check(c, h, before)
	})
}

func TestNodeWithASlowClockJoins(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, HoldAt: api.StageScaleUp, Configure: e2e.FoundOnNode})
	c.StartWith(c.Host("cp-2"), "ETCDPIVOT_CLOCK_SKEW=-10m")
	c.Must(c.Resume(c.Ctx))
	c.Healthy()
	c.Says("its clock is 10m0s")
	c.Expect(c.Etcdpivot(c.Ctx, "doctor"), 0, "the clock of cp-2 is 10m0s behind", "cure: set the clock, and run a time service")
}
