package e2e

import (
	"context"
	"net"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

// StockRelease holds the paths of one minor version's programs.
type StockRelease struct{ Minor, Etcd, Etcdutl string }

const loneStockURL = "http://127.0.0.1:12379"

// Alone is the command that runs a cluster of one on a host's loopback address.
func (r StockRelease) Alone(dir string) sandbox.Command {
	return sandbox.Command{Name: "stock-" + r.Minor, Args: []string{
		r.Etcd, "--data-dir", dir, "--listen-client-urls", loneStockURL, "--advertise-client-urls", loneStockURL,
		"--listen-peer-urls", "http://127.0.0.1:12380", "--heartbeat-interval", "10", "--election-timeout", "100",
	}}
}

// WhileServing runs that etcd until use returns.
func (c *Cluster) WhileServing(r StockRelease, dir string, use func(*clientv3.Client)) {
	c.T.Helper()
	p, err := c.Client().Spawn(r.Alone(dir))
	c.Must(err)
	dial := func(ctx context.Context, addr string) (net.Conn, error) { return c.Client().Dial(ctx, "tcp", addr) }
	// The default pause after a refused connection is longer than the start takes.
	eager := grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: 20 * time.Millisecond, MaxDelay: 20 * time.Millisecond}, MinConnectTimeout: *Patience})
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{loneStockURL}, Logger: zap.NewNop(), DialOptions: []grpc.DialOption{grpc.WithContextDialer(dial), eager}})
	c.Must(err)
	defer client.Close()
	use(client)
	c.Must(p.Kill())
}
