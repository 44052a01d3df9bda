//go:build heavy

package migration

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdpivot/etcdpivot/test/internal/kubelet"
	"github.com/etcdpivot/etcdpivot/test/internal/machines"
)

const (
	swapDataSize    = 2 << 30
	targetSwapRatio = 1.2
)

// BenchmarkSwap measures how long each member of 2 GiB is out of service in an adoption and an ejection, against stock restarts:
//
//	go test -tags heavy -run '^$' -bench Swap -benchtime 1x ./test/kubelet/migration
//
// The time runs from the closing of its client port to the first linearizable read on a new connection.
func BenchmarkSwap(b *testing.B) {
	c := kubelet.NewStockUnits(b, kubelet.NewestStock, 3, "")
	value := make([]byte, 8<<10)
	for n := 0; c.Status(c.Nodes[0]).DbSize < swapDataSize; {
		c.Call(c.Nodes[0], "it is filled", func(ctx context.Context, client *clientv3.Client) error {
			for range 16 {
				var puts []clientv3.Op
				for range 128 {
					_, _ = rand.Read(value)
					puts, n = append(puts, clientv3.OpPut(fmt.Sprint("/fill/", n), string(value))), n+1
				}
				if _, err := client.Txn(ctx).Then(puts...).Commit(); err != nil {
					return err
				}
			}
			return nil
		})
	}
	inode := func(m *machines.Machine) string { return m.Run("sh", "-c", "stat -c %i /var/lib/etcd*/member/snap/db") }
	measure := func(command string) (times []time.Duration) {
		for _, m := range c.LeaderLast() {
			before, members := inode(m), c.Watch()
			m.Run("sh", "-c", command)
			c.Status(m)
			out := members.Stop(b)
			if len(out) != 1 || inode(m) != before {
				b.Fatalf("%q on %s made %d outages, or copied the database", command, m.Name, len(out))
			}
			times = append(times, out[0].To.Sub(out[0].From).Round(10*time.Millisecond))
		}
		return times
	}
	for b.Loop() {
		// The first restart also replays the log of the filling.
		measure("systemctl restart etcd")
		stock := measure("systemctl restart etcd")
		c.Adopt("s/^  enabled: true$/  enabled: false/")
		in := measure(kubelet.TakeOver)
		kubelet.AwaitHealthy(b, c.Nodes[0])
		c.Nodes[0].Run("etcdpivot", "eject", "--assets", "prod/admin", "--etcd-version", "3.6", "--yes")
		out := measure(kubelet.HandBack)
		c.Nodes[0].Run("rm", "-r", "prod")
		median := slices.Sorted(slices.Values(stock))[1]
		ratio, verdict := float64(slices.Max(slices.Concat(in, out)))/float64(median), "met"
		if ratio > targetSwapRatio {
			verdict = "MISSED"
		}
		fmt.Printf("stock restarts %v; adoption %v; ejection %v\nthe longest is %.2f times the median restart; the target of %.1f is %s\n", stock, in, out, ratio, targetSwapRatio, verdict)
	}
}
