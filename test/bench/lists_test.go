//go:build heavy

package bench

import (
	"flag"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/livedin"
)

var onlyRead = flag.String("read", "", "measure only the reads of Lists whose name contains this, while tuning")

// millisecondsOfCPU repeats a read for half a second, or runs it once if it takes longer, and returns the cost of each.
// The read returns the number of keys that it has found.
func (c contender) millisecondsOfCPU(read func(contender) int, least int) float64 {
	reads := 0
	cpu := c.serving().cpuDuring(func() {
		for began := time.Now(); time.Since(began) < 500*time.Millisecond; reads++ {
			if found := read(c); found < least {
				c.b.Fatalf("found %d keys of at least %d", found, least)
			}
		}
	})
	return 1000 * cpu.Seconds() / float64(reads)
}

func inPagesOf(size int64) func(contender) int {
	return func(c contender) int {
		keys, err := livedin.ListPages(c.ctx, c.client, livedin.Events, size)
		c.must(err)
		return keys
	}
}

func countedWith(option clientv3.OpOption) func(contender) int {
	return func(c contender) int {
		reply, err := c.client.Get(c.ctx, livedin.Events, clientv3.WithPrefix(), option)
		c.must(err)
		return int(reply.Count)
	}
}

// BenchmarkLists reads the 200,000 Events of the large database from one member. Each member has served one LIST
// before, as it has for any kube-apiserver.
func BenchmarkLists(b *testing.B) {
	db, opts := openDatabase(b, livedin.Large), sandbox.Options{NoKube: true, Nodes: 1}
	ours := ourContender(b, db, opts)
	contenders := []contender{ours, ours.directly(), stockContender(b, db, opts), stockContender(b, db, opts)}
	inTurns(1, inPagesOf(10_000), contenders...)
	var seed uint64
	for _, kind := range []struct {
		name   string
		read   func(contender) int
		runs   int
		target float64
	}{
		{"a LIST in pages of 500", inPagesOf(500), *largeRuns, 8},
		{"a LIST in pages of 10,000", inPagesOf(10_000), *runs, 2.5},
		{"a first page", countedWith(clientv3.WithLimit(500)), *runs, 15},
		{"a count", countedWith(clientv3.WithCountOnly()), *runs, 50},
	} {
		if !strings.Contains(kind.name, *onlyRead) {
			continue
		}
		cpu := inTurns(kind.runs, func(c contender) float64 {
			seed++
			// A trickle keeps the listed prefix changing, so that no answer can simply be repeated. Its CPU is counted too.
			load, err := c.db.StartLoad(c.ctx, c.client, livedin.Mix{Seed: seed, EventWrites: 20})
			c.must(err)
			defer func() { c.must(load.Stop().Err()) }()
			return c.millisecondsOfCPU(kind.read, db.Shape.Events)
		}, contenders...)
		comparison{cpu[1], cpu[2], cpu[3]}.timesBetter("CPU of "+kind.name+", ms", kind.target)
		comparison{cpu[0], cpu[2], cpu[3]}.timesBetter("the same through the gateway, with its CPU", kind.target)
	}
}
