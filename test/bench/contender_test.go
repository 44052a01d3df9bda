//go:build heavy

package bench

import (
	"fmt"
	"slices"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/livedin"
)

// contender is a lived-in cluster, and one way to reach its leader.
type contender struct {
	*rig
	db *livedin.Database
	// direct is empty if clients go through the gateway.
	direct []*sandbox.Host
	client *clientv3.Client
}

func openDatabase(b *testing.B, shape livedin.Shape) *livedin.Database {
	db, err := livedin.Open(shape)
	if err != nil {
		b.Fatal(err)
	}
	return db
}

// ourContender is reached through the gateway. It runs until the benchmark ends, and takes no backup meanwhile.
func ourContender(b *testing.B, db *livedin.Database, opts sandbox.Options) contender {
	opts.Configure = onDemandOnly
	r := newRig(b, db.Options(opts))
	b.Cleanup(r.close)
	r.must(db.Start(r.ctx, r.Sandbox))
	r.healthy()
	// The gateway is restarted so that it chooses the leader.
	if len(r.Nodes()) > 1 {
		r.must(r.Client().Kill())
		r.must(r.Client().Start())
	}
	return contender{r, db, nil, r.etcd()}
}

func stockContender(b *testing.B, db *livedin.Database, opts sandbox.Options) contender {
	r := newRig(b, db.Options(opts))
	b.Cleanup(r.close)
	r.must(db.StartStock(r.ctx, r.Sandbox))
	return contender{rig: r, db: db}.directly()
}

// directly returns the same cluster, reached at its leader's own port.
func (c contender) directly() contender {
	c.direct = []*sandbox.Host{c.leaderAmong(c.Nodes())}
	c.client = c.etcd(c.direct...)
	return c
}

// connect opens that many further connections.
func (c contender) connect(count int) (clients []*clientv3.Client) {
	for range count {
		client := c.etcd(c.direct...)
		_, err := client.Get(c.ctx, "connected")
		c.must(err)
		clients = append(clients, client)
	}
	return clients
}

// serving returns the processes that a request passes through, with their agents.
func (c contender) serving() processSet {
	if len(c.direct) == 0 {
		return c.processesOf(append(c.Nodes(), c.Client())...)
	}
	return c.processesOf(c.Nodes()...)
}

// inTurns measures each contender that often, forwards and backwards in turn. So neighbours make alternating pairs.
func inTurns[T any](times int, measure func(contender) T, contenders ...contender) [][]T {
	results := make([][]T, len(contenders))
	for run := range times {
		order := slices.All(contenders)
		if run%2 == 1 {
			order = slices.Backward(contenders)
		}
		for i, c := range order {
			results[i] = append(results[i], measure(c))
		}
	}
	return results
}

// over divides each sample by its partner.
func (s samples) over(partners samples) (ratios samples) {
	for i := range s {
		ratios = append(ratios, s[i]/partners[i])
	}
	return ratios
}

// comparison is the samples of one measure, in pairs with stock etcd's. The control is a second stock cluster.
type comparison struct{ ours, stock, control samples }

func (c comparison) describe(ratio, control samples) string {
	return fmt.Sprintf("%.4g; stock %.4g; %s ×; control %s ×", c.ours.median(), c.stock.median(), ratio, control)
}

// timesBetter prints a row whose target is that stock takes at least that many times as much.
func (c comparison) timesBetter(name string, target float64) {
	ratio := c.stock.over(c.ours)
	figure(name, c.describe(ratio, c.stock.over(c.control)), fmt.Sprintf("≥ %g × better", target), ratio.median() >= target)
}

// shareOfStock prints a row whose target is at most that share of stock's.
func (c comparison) shareOfStock(name string, target float64) {
	ratio := c.ours.over(c.stock)
	figure(name, c.describe(ratio, c.control.over(c.stock)), fmt.Sprintf("≤ %g × stock", target), ratio.median() <= target)
}

// withoutTarget prints a row that explains another.
func (c comparison) withoutTarget(name string) {
	fmt.Printf("| %s | %s | | |\n", name, c.describe(c.ours.over(c.stock), c.control.over(c.stock)))
}

// compare takes one measure from what inTurns found for ours, stock and the control, in that order.
func compare[T any](results [][]T, value func(T) float64) comparison {
	return comparison{collect(results[0], value), collect(results[1], value), collect(results[2], value)}
}
