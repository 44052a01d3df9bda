//go:build heavy

package bench

import (
	"context"
	"path/filepath"
	"slices"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

func peerURL(h *sandbox.Host) string { return api.URL(h.Address(), 2380) }

// startStock runs stock etcd on a host, with that host's certificates and the flags that kubeadm gives it.
// It also gets a port of its own for HTTP, with which its gRPC no longer goes through net/http and is faster.
func (r *rig) startStock(h *sandbox.Host, state string, cluster ...*sandbox.Host) {
	own, ca := filepath.Join(h.Assets(), "private", "host.pem"), filepath.Join(h.Assets(), "pki", "ca.crt")
	var initial []string
	for _, m := range cluster {
		initial = append(initial, m.Name+"="+peerURL(m))
	}
	_, err := h.Spawn(sandbox.Command{Name: h.Name, Args: []string{
		stockEtcd, "--name", h.Name, "--data-dir", h.DataDir(), "--log-level=error", "--quota-backend-bytes=8589934592",
		"--initial-cluster", strings.Join(initial, ","), "--initial-cluster-state", state, "--watch-progress-notify-interval=5s",
		"--listen-peer-urls", peerURL(h), "--initial-advertise-peer-urls", peerURL(h),
		"--listen-client-urls", clientURLs(h)[0], "--advertise-client-urls", clientURLs(h)[0], "--listen-client-http-urls", api.URL(h.Address(), 2383),
		"--client-cert-auth", "--cert-file", own, "--key-file", own, "--trusted-ca-file", ca,
		"--peer-client-cert-auth", "--peer-cert-file", own, "--peer-key-file", own, "--peer-trusted-ca-file", ca,
	}})
	r.must(err)
}

func (r *rig) startStockNodes() {
	for _, h := range r.Nodes() {
		r.startStock(h, "new", r.Nodes()...)
	}
	r.awaitServing(r.Nodes()...)
}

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
	return hosts[slices.IndexFunc(hosts, func(h *sandbox.Host) bool {
		status := r.statusOf(h)
		return status.Leader == status.Header.MemberId
	})]
}
