package kubelet

import (
	"slices"

	"github.com/etcdpivot/etcdpivot/test/internal/machines"
)

const (
	TakeOver = "etcdpivot install --assets bundle"
	HandBack = "etcdpivot eject"
	Etcdctl  = "etcdctl --cacert /etc/etcd/pki/ca.crt --cert /etc/etcd/pki/peer.crt --key /etc/etcd/pki/peer.key --endpoints https://127.0.0.1:2379 "
)

// StockFiles describes all that a swap must put back.
func StockFiles(m *machines.Machine) string {
	return m.Run("sh", "-c", `find /etc/systemd/system /etc/etcd -type f -exec md5sum {} + | sort
		find /var/lib/etcd -printf '%u:%g\n' | sort -u; ls /var/lib/etcd/member; systemctl is-active etcd`)
}

func (c *StockCluster) WantAsBefore(m *machines.Machine, before string) {
	c.t.Helper()
	c.Verify()
	machines.Eventually(c.t, m.Name+"'s unit is active", func() error {
		_, err := m.Try("systemctl", "is-active", "etcd")
		return err
	})
	if after := StockFiles(m); after != before {
		c.t.Fatalf("%s had\n%s\nand now has\n%s", m.Name, before, after)
	}
}

func (c *StockCluster) Watch() *memberWatch { return watchMembersAs(c.t, c.Nodes, c.Client) }

func (c *StockCluster) FollowUnderLoad(g *guide, section string, order []*machines.Machine) {
	steps := g.Section(section)
	c.UnderLoad(order, func(m *machines.Machine) {
		g.Run(steps[slices.IndexFunc(steps, func(s step) bool { return s.Machine == m.Name })])
	})
}

// UnderLoad acts node by node, while every kube-apiserver has clients and one watch follows all writes.
func (c *StockCluster) UnderLoad(order []*machines.Machine, act func(*machines.Machine)) {
	balancer := newBalancer(c.t, c.Nodes)
	watched := balancer.Watch(c.t)
	var acked []string
	for _, m := range order {
		// A client stays with the server that it was moved to, so each step gets new ones.
		var loads []*Load
		for _, preferred := range c.Nodes {
			loads = append(loads, balancer.Client(c.t, preferred).StartLoad(c.t))
		}
		act(m)
		for _, l := range loads {
			l.Stop(c.t)
			acked = append(acked, l.Acked...)
		}
	}
	watched.WantAll(c.t, acked)
}
