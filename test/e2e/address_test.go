package e2e

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/netip"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

func withoutAddresses(cfg *api.Cluster) {
	cfg.MachineNetworks = []api.Network{{Prefix: netip.MustParsePrefix("10.77.0.0/24")}}
	for i := range cfg.Nodes {
		cfg.Nodes[i].Address = netip.Addr{}
	}
}

func withOneAddress(cfg *api.Cluster) {
	first := cfg.Nodes[0].Address
	withoutAddresses(cfg)
	cfg.Nodes[0].Address = first
}

func prefixes(list ...string) (parsed []netip.Prefix) {
	for _, p := range list {
		parsed = append(parsed, netip.MustParsePrefix(p))
	}
	return parsed
}

func TestHostsFindAndKeepTheirAddresses(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, HoldAt: api.StageStartBootstrap, Configure: with(withoutAddresses, foundOnNode, func(cfg *api.Cluster) {
		cfg.ExcludeAddresses = []api.Network{{Prefix: netip.MustParsePrefix("10.77.0.3/32")}}
	})})
	// The first address is the one that traffic leaves from, and here it is a VIP.
	c.must(c.Host("cp-2").SetAddresses(prefixes("10.77.0.3/24", "10.77.0.12/24")...))
	c.must(c.Host("cp-3").SetAddresses(prefixes("10.77.0.13/24", "fd77::13/64")...))
	c.must(c.Host("cp-1").Start())
	for _, name := range []string{"cp-2", "cp-3", sandbox.ClientHost} {
		c.must(c.Host(name).Start("--join", "10.77.0.11"))
	}
	look := func() (status api.Status) {
		c.eventually(func() error { return c.Etcdpivot(c.ctx, "status", "--check", "--join", "10.77.0.11").Err() })
		c.must(json.Unmarshal([]byte(c.run("status", "-o", "json", "--join", "10.77.0.11")), &status))
		return status
	}
	c.expect(c.Etcdpivot(c.ctx, "status"), 2, "--join")
	before := look()
	equal(t, "address of cp-2", member(before, "cp-2").Address.String(), "10.77.0.12")
	// The admin bundle remembers where the hosts were.
	c.expect(c.Etcdpivot(c.ctx, "status"), 0, "10.77.0.12")

	// After a reboot cp-3 lists its addresses in another order, and has one that would now win. It needs no --join.
	c.must(c.Host("cp-3").Kill())
	c.eventually(func() error {
		if c.Etcdpivot(c.ctx, "status", "--check", "--join", "10.77.0.11").ExitCode == 0 {
			return errors.New("cp-3 is not missed")
		}
		return nil
	})
	c.must(errors.Join(c.Host("cp-3").SetAddresses(prefixes("fd77::13/64", "10.77.0.4/24", "10.77.0.13/24")...), c.Host("cp-3").Start()))
	after := member(look(), "cp-3")
	equal(t, "cp-3", []string{after.ID.String(), after.Address.String()}, []string{member(before, "cp-3").ID.String(), "10.77.0.13"})
}

func TestMovedNodeKeepsItsData(t *testing.T) {
	t.Parallel()
	moved := netip.MustParseAddr("10.77.0.42")
	check := func(c *cluster, h *sandbox.Host, before api.Status) {
		c.until("it serves at its new address", func(s api.Status) bool {
			return member(s, h.Name).Address == moved && member(s, h.Name).Serving
		})
		equal(c.t, "member", member(c.healthy(), h.Name).ID, member(before, h.Name).ID)
		equal(c.t, "data set aside", c.setAside(h), nil)
		// A stock client checks the certificate against the new address.
		c.holdsSeed(h)
	}
	t.Run("found in machineNetworks", func(t *testing.T) {
		c := installed(t, withOneAddress)
		c.seed()
		h, before := c.Host("cp-3"), c.healthy()
		c.must(h.SetAddresses(netip.PrefixFrom(moved, 24)))
		check(c, h, before)
	})
	t.Run("applied while it is off", func(t *testing.T) {
		c := installed(t)
		c.seed()
		h, before := c.Host("cp-3"), c.healthy()
		c.must(errors.Join(h.Kill(), h.SetAddresses(netip.PrefixFrom(moved, 24)), h.Start()))
		c.answers(h, "/readyz", http.StatusServiceUnavailable, "10.77.0.13", "10.77.0.42", "apply a config with its new address")
		c.expect(c.apply(func(cfg *api.Cluster) { cfg.Nodes[2].Address = moved }), 0)
		check(c, h, before)
	})
}

func TestNodeWithASlowClockJoins(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, HoldAt: api.StageScaleUp, Configure: foundOnNode})
	c.startWith(c.Host("cp-2"), "ETCDPIVOT_CLOCK_SKEW=-10m")
	c.must(c.Resume(c.ctx))
	c.healthy()
	c.says("its clock is 10m0s")
	c.expect(c.Etcdpivot(c.ctx, "doctor"), 0, "the clock of cp-2 is 10m0s behind", "cure: run a time service")
}
