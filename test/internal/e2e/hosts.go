package e2e

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

func WithoutAddresses(cfg *api.Cluster) {
	cfg.MachineNetworks = []api.Network{{Prefix: netip.MustParsePrefix("10.77.0.0/24")}}
	for i := range cfg.Nodes {
		cfg.Nodes[i].Address = netip.Addr{}
	}
}

func WithOneAddress(cfg *api.Cluster) {
	first := cfg.Nodes[0].Address
	WithoutAddresses(cfg)
	cfg.Nodes[0].Address = first
}

func Prefixes(list ...string) (parsed []netip.Prefix) {
	for _, p := range list {
		parsed = append(parsed, netip.MustParsePrefix(p))
	}
	return parsed
}

// RestartNodes makes every client and peer connect again.
func (c *Cluster) RestartNodes() {
	c.T.Helper()
	for _, h := range c.Nodes() {
		c.Stop(h)
		c.Must(h.Start())
		c.Healthy()
	}
}

func (c *Cluster) Exits(name string, want int) {
	c.T.Helper()
	p, err := c.Process(name)
	c.Must(err)
	if code, err := p.Wait(c.Ctx); err != nil || code != want {
		c.T.Fatalf("%s exited with %d, not %d: %v", name, code, want, err)
	}
}

func (c *Cluster) Stop(h *sandbox.Host) {
	c.T.Helper()
	if code, err := h.Stop(c.Ctx); err != nil || code != 0 {
		c.T.Fatalf("%s exited with %d on SIGTERM: %v", h.Name, code, err)
	}
}

func (c *Cluster) StartWith(h *sandbox.Host, env ...string) {
	c.T.Helper()
	cmd := h.Command()
	cmd.Args, cmd.Env = c.fromDiskOf(h, cmd.Args), env
	_, err := h.Spawn(cmd)
	c.Must(err)
}

func (c *Cluster) Leader() *sandbox.Host {
	c.T.Helper()
	leader, _ := c.Until("there is a leader", func(s api.Status) bool { return s.Is(api.ConditionAvailable) }).Leader()
	return c.Host(leader.Name)
}

func (c *Cluster) Follower() *sandbox.Host {
	c.T.Helper()
	leader := c.Leader()
	return c.Nodes()[slices.IndexFunc(c.Nodes(), func(h *sandbox.Host) bool { return h.Name != leader.Name })]
}

func (c *Cluster) RestartAPIServer() {
	c.T.Helper()
	server, err := c.Process("kube-apiserver")
	c.Must(err)
	c.Must(errors.Join(server.Kill(), c.StartKubernetes(c.Ctx)))
}

func (c *Cluster) NodesBut(hosts ...*sandbox.Host) []*sandbox.Host {
	return slices.DeleteFunc(c.Nodes(), func(h *sandbox.Host) bool {
		return slices.ContainsFunc(hosts, func(other *sandbox.Host) bool { return other.Name == h.Name })
	})
}
