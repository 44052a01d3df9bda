//go:build heavy

package bench

import (
	"fmt"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"golang.org/x/sync/errgroup"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/livedin"
)

// flooded is one round of a flood.
type flooded struct{ leaseP99Millis, memberMiB, floodRate, failed float64 }

// besideFlood updates 100 Leases a second for 4 s, beside twelve clients that each have a connection of their own.
func (c contender) besideFlood(heavy livedin.Heavy) flooded {
	const clients, lead, period = 12, 50 * time.Millisecond, 4 * time.Second
	nodes, flooding := c.processesOf(c.Nodes()...), c.connect(clients)
	// As in a real cluster, the Leases are there before the flood.
	load, err := c.db.StartLoad(c.ctx, c.client, livedin.Mix{LeaseUpdates: 100})
	c.must(err)
	time.Sleep(lead)
	began := time.Now()
	flood := livedin.StartFlood(c.ctx, heavy, flooding...)
	peak := nodes.largestMiB(period)
	leases := load.Stop()
	// An abandoned request would go on using the cores during the next contender's round.
	heavies := flood.Stop()
	rate := float64(len(heavies.Requests)) / time.Since(began).Seconds()
	for _, client := range flooding {
		c.must(client.Close())
	}
	if heavy.Kind == livedin.LargeWrite {
		c.dropHistory()
	}
	return flooded{1000 * leases.Latency(0.99).Seconds(), peak, rate, float64(leases.Failed() + heavies.Failed())}
}

// dropHistory lets the next round reuse the pages of this one. It also pushes the large entries out of the 5,000 that
// each member keeps in memory, or a few rounds would exhaust the machine's.
func (c contender) dropHistory() {
	var writing errgroup.Group
	writing.SetLimit(64)
	for range etcdserver.DefaultSnapshotCatchUpEntries + 200 {
		writing.Go(func() error {
			_, err := c.client.Put(c.ctx, "now", "")
			return err
		})
	}
	c.must(writing.Wait())
	now, err := c.client.Get(c.ctx, "now")
	c.must(err)
	_, err = c.client.Compact(c.ctx, now.Header.Revision, clientv3.WithCompactPhysical())
	c.must(err)
}

// compareFloods prints the rows of one flood. It shows the flood's own rate, because starving it would be an easy way to win.
func compareFloods(name string, heavy livedin.Heavy, contenders []contender) [][]flooded {
	rounds := inTurns(*runs, func(c contender) flooded { return c.besideFlood(heavy) }, contenders...)
	compare(rounds, func(f flooded) float64 { return f.leaseP99Millis }).shareOfStock("p99 of Lease updates beside "+name+", ms", 0.2)
	compare(rounds, func(f flooded) float64 { return f.floodRate }).withoutTarget("the flood's requests a second")
	failed := compare(rounds, func(f flooded) float64 { return f.failed })
	ours, stock := failed.ours.total(), failed.stock.total()
	figure("failed requests", fmt.Sprintf("%.0f; stock %.0f", ours, stock), "≤ stock", ours <= stock)
	return rounds
}

func floodContenders(b *testing.B, db *livedin.Database, nodes int) []contender {
	opts := sandbox.Options{NoKube: true, Nodes: nodes}
	return []contender{ourContender(b, db, opts), stockContender(b, db, opts), stockContender(b, db, opts)}
}

// BenchmarkReadFloods uses one member, because only one serves a read. Our clients go through the gateway.
func BenchmarkReadFloods(b *testing.B) {
	db := openDatabase(b, livedin.Large)
	contenders := floodContenders(b, db, 1)
	compareFloods("first pages", livedin.FirstPages(livedin.Events), contenders)
	rounds := compareFloods("ranges of 60 MiB", db.LargeRanges(60*api.MiB), contenders)
	compare(rounds, func(f flooded) float64 { return f.memberMiB }).shareOfStock("the member's peak anonymous memory, MiB", 0.25)
}

// BenchmarkWriteFlood uses three members, because writes queue in raft. The size of the database does not matter to it.
func BenchmarkWriteFlood(b *testing.B) {
	compareFloods("writes of 1 MiB", livedin.LargeWrites(), floodContenders(b, openDatabase(b, livedin.Small), 3))
}
