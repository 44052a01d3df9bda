//go:build heavy

package bench

import (
	"context"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/stockcluster"
)

func peerURL(h *sandbox.Host) string { return stockcluster.PeerURL(h) }

func (r *rig) startStock(h *sandbox.Host, state string, cluster ...*sandbox.Host) {
	r.must(stockcluster.StartMember(h, state, cluster...))
}

func (r *rig) startStockNodes() { r.must(stockcluster.Start(r.ctx, r.Sandbox)) }

// growStock follows etcd's documented procedure: add a learner, start it, promote it, and then the next.
func (r *rig) growStock(admin *clientv3.Client) {
	cluster := []*sandbox.Host{r.Bootstrap()}
	for _, h := range r.Nodes() {
		var id uint64
		r.retryEach(10*time.Second, func(ctx context.Context) error {
			added, err := admin.MemberAddAsLearner(ctx, []string{peerURL(h)})
			if err == nil {
				id = added.Member.ID
			}
			return err
		})
		cluster = append(cluster, h)
		r.startStock(h, "existing", cluster...)
		r.retryEach(10*time.Second, func(ctx context.Context) error {
			_, err := admin.MemberPromote(ctx, id)
			return err
		})
	}
}

func (r *rig) statusOf(h *sandbox.Host) *clientv3.StatusResponse {
	status, err := r.etcd(h).Status(r.ctx, clientURLs(h)[0])
	r.must(err)
	return status
}

func (r *rig) leaderAmong(hosts []*sandbox.Host) *sandbox.Host {
	leader, err := stockcluster.Leader(r.ctx, r.Sandbox, hosts...)
	r.must(err)
	return leader
}
