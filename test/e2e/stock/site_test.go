//go:build heavy

package stock

import (
	"errors"
	"slices"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/disk"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
	"github.com/etcdpivot/etcdpivot/test/internal/livedin"
	"github.com/etcdpivot/etcdpivot/test/internal/stockcluster"
)

// site is three members of either kind. Its clients are with one node's member, as that node's kube-apiserver would be.
type site struct {
	*e2e.Cluster
	db    *livedin.Database
	stock bool
	// home is that node, and other is the leader unless home is.
	home, other *sandbox.Host
	disks       map[string]*disk.Disk
	// gateway is nil beside stock etcd.
	gateway *sandbox.Process
}

func newSite(t *testing.T, stock bool, f fault) *site {
	s := &site{db: e2e.Database(t, f.shape), stock: stock}
	s.Cluster = e2e.StartAnother(t, s.db.Options(sandbox.Options{NoKube: true, Configure: e2e.FoundOnNode}))
	if stock {
		s.Must(s.db.StartStock(s.Ctx, s.Sandbox))
	} else {
		s.Must(s.db.Start(s.Ctx, s.Sandbox))
	}
	if f.onDisks {
		s.moveToDisks()
	}
	if !stock {
		s.Healthy()
	}
	leader, err := stockcluster.Leader(s.Ctx, s.Sandbox, s.Nodes()...)
	s.Must(err)
	follower := slices.DeleteFunc(s.Nodes(), func(h *sandbox.Host) bool { return h.Name == leader.Name })[0]
	if s.home, s.other = follower, leader; f.homeLeads {
		s.home, s.other = leader, follower
	}
	if !stock {
		s.StartGatewayOn(s.home)
		s.gateway, err = s.Process("gateway-" + s.home.Name)
		s.Must(err)
		s.LogSays("gateway-"+s.home.Name, `"A member is usable" address="`+s.home.Address().String())
	}
	return s
}

// moveToDisks restarts the members, because a disk can be mounted only on a directory that nobody uses.
func (s *site) moveToDisks() {
	s.disks = map[string]*disk.Disk{}
	for _, h := range s.Nodes() {
		s.Must(h.Kill())
		d, err := disk.Mount(s.Sandbox, h.DataDir())
		s.Must(err)
		if s.disks[h.Name] = d; s.stock {
			s.Must(stockcluster.StartMember(h, "new", s.Nodes()...))
		} else {
			s.Must(h.Start())
		}
	}
	s.Must(stockcluster.AwaitServing(s.Ctx, s.Sandbox, s.Nodes()...))
}

// client is connected straight to stock etcd, as kubeadm has it, and otherwise through the gateway.
func (s *site) client() *clientv3.Client {
	if s.stock {
		return s.EtcdOf(s.home)
	}
	return s.ClientOfGatewayOn(s.home)
}

// each acts on the hosts, and ends the test if that fails.
func (s *site) each(hosts []*sandbox.Host, act func(*sandbox.Host) error) {
	s.T.Helper()
	var err error
	for _, h := range hosts {
		err = errors.Join(err, act(h))
	}
	s.Must(err)
}
