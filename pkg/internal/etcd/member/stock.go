package member

import (
	"context"
	"encoding/json"
	"net/http"
	"net/netip"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/version"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// This file has what a member does differently while others may be stock etcd.

func (c *child) migration() *state.Migration { return c.policy.Load().Migration }

// stockAddresses are those from which stock etcd may use the peer port.
func (c *child) stockAddresses() (addresses []netip.Addr) {
	if m := c.migration(); m != nil {
		for _, member := range m.Members {
			addresses = append(addresses, member.Address)
		}
	}
	return addresses
}

// holdVersion answers /version as if this member were no newer than the cluster. The leader raises the cluster's
// version as soon as every other member says that it is newer, and after that an older etcd cannot open the data.
func (p *peerPort) holdVersion(w http.ResponseWriter, r *http.Request) (answered bool) {
	if r.URL.Path != "/version" || p.migration() == nil {
		return false
	}
	agreed := p.etcd.ClusterVersion()
	if agreed == nil {
		return false
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(version.Versions{Server: agreed.String(), Cluster: agreed.String(), Storage: agreed.String()})
	return true
}

// reportMigration must follow a freshness proof, so that the turn is current.
func (m *member) reportMigration(ctx context.Context, r *state.MemberReport) error {
	if m.migration() == nil {
		return nil
	}
	m.peer.eachLink(func(from api.ID, link *http.Request) {
		if pki.PeerOf(link.Context()).Identity.Role != pki.RoleHost {
			r.StockPeers = append(r.StockPeers, from)
		}
	})
	if !r.Fresh {
		return nil
	}
	turn, err := m.etcd.Range(ctx, &pb.RangeRequest{Key: []byte(state.TurnKey), Serializable: true})
	if err == nil && len(turn.Kvs) > 0 {
		r.Turn = string(turn.Kvs[0].Value)
	}
	return err
}
