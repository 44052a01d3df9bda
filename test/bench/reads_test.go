//go:build heavy

package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/livedin"
)

const batchedKeys = 20_000

// writeBatched writes keys in transactions of a hundred, as a bulk loader does and kube-apiserver never.
func (c contender) writeBatched(prefix string, order []int) {
	value := string(make([]byte, 700))
	for batch := range slices.Chunk(order, 100) {
		var puts []clientv3.Op
		for _, i := range batch {
			puts = append(puts, clientv3.OpPut(fmt.Sprintf("%s%06d", prefix, i), value))
		}
		_, err := c.client.Txn(c.ctx).Then(puts...).Commit()
		c.must(err)
	}
}

func listing(prefix string, options ...clientv3.OpOption) func(contender) int {
	return func(c contender) int {
		reply, err := c.client.Get(c.ctx, prefix, append(options, clientv3.WithPrefix())...)
		c.must(err)
		return len(reply.Kvs)
	}
}

func streaming(c contender) int {
	parts, err := c.client.GetStream(c.ctx, livedin.Events, clientv3.WithPrefix())
	c.must(err)
	reply, err := clientv3.GetStreamToGetResponse(parts)
	c.must(err)
	return len(reply.Kvs)
}

// BenchmarkOtherReads has the reads that the fast path was not made for, directly from one member.
func BenchmarkOtherReads(b *testing.B) {
	db, opts := openDatabase(b, livedin.Large), sandbox.Options{NoKube: true, Nodes: 1}
	contenders := []contender{ourContender(b, db, opts).directly(), stockContender(b, db, opts), stockContender(b, db, opts)}
	scattered := rand.New(rand.NewPCG(0, 0)).Perm(batchedKeys)
	for _, c := range contenders {
		c.writeBatched("/ordered/", slices.Sorted(slices.Values(scattered)))
		c.writeBatched("/scattered/", scattered)
	}
	for _, kind := range []struct {
		name  string
		read  func(contender) int
		least int
	}{
		{"a small namespace's Pods", listing(livedin.Pods + livedin.Namespace(900) + "/"), 1},
		{"all Events as a RangeStream", streaming, db.Shape.Events},
		{"all Pods at once", listing(livedin.Pods), db.Shape.Pods / 2},
		{"the keys of all Pods", listing(livedin.Pods, clientv3.WithKeysOnly()), db.Shape.Pods / 2},
		{"the newest Pod, by a sort", listing(livedin.Pods, clientv3.WithLimit(1), clientv3.WithSort(clientv3.SortByModRevision, clientv3.SortDescend)), 1},
		{"keys from large transactions, in order", listing("/ordered/"), batchedKeys},
		{"keys from large transactions, scattered", listing("/scattered/"), batchedKeys},
	} {
		cpu := inTurns(*runs, func(c contender) float64 { return c.millisecondsOfCPU(kind.read, kind.least) }, contenders...)
		comparison{cpu[0], cpu[1], cpu[2]}.timesBetter("CPU of "+kind.name+", ms", 1)
	}
}

// caughtUp is one watch of all history.
type caughtUp struct{ seconds, leaseP99Millis float64 }

func (c contender) watchHistory() caughtUp {
	load, err := c.db.StartLoad(c.ctx, c.client, livedin.Mix{LeaseUpdates: 100})
	c.must(err)
	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel()
	began := time.Now()
	for reply := range c.connect(1)[0].Watch(ctx, "/registry/", clientv3.WithPrefix(), clientv3.WithPrevKV(), clientv3.WithRev(c.db.CompactedAt+1)) {
		c.must(reply.Err())
		if n := len(reply.Events); n > 0 && reply.Events[n-1].Kv.ModRevision >= c.db.Revision {
			break
		}
	}
	took, leases := time.Since(began), load.Stop()
	c.must(leases.Err())
	return caughtUp{took.Seconds(), 1000 * leases.Latency(0.99).Seconds()}
}

// BenchmarkOldWatch watches every object from the oldest revision, beside 100 Lease updates a second.
func BenchmarkOldWatch(b *testing.B) {
	rounds := inTurns(*largeRuns, contender.watchHistory, floodContenders(b, openDatabase(b, livedin.Large), 1)...)
	compare(rounds, func(r caughtUp) float64 { return r.seconds }).shareOfStock("time to catch up, s", 0.5)
	compare(rounds, func(r caughtUp) float64 { return r.leaseP99Millis }).shareOfStock("p99 of Lease updates, ms", 0.5)
}
