//go:build heavy

package bench

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

// way is one connection to a cluster's leader.
type way struct {
	*rig
	client *clientv3.Client
}

// round is the requests a second, and the microseconds of CPU that all of the cluster's processes spend on each.
type round struct{ rate, cpu float64 }

// sum adds up what an awk program prints for that file of every process in the sandbox.
func (r *rig) sum(file, program string) (total float64) {
	result := r.Client().Run(r.ctx, sandbox.Command{Args: []string{"sh", "-c", `cat /proc/[0-9]*/` + file + ` | awk "$0"' END { print total }'`, program}})
	_, err := fmt.Sscan(result.Stdout, &total)
	r.must(err)
	return total
}

func (r *rig) allCPUSeconds() float64 { return r.sum("stat", "{ total += ($14 + $15) / 100 }") }

// anonymousMiBOf adds up the processes whose name matches. A member of ours is called exe.
func (r *rig) anonymousMiBOf(names string) float64 {
	return r.sum("status", "/^Name:/ { counts = $2 ~ /^("+names+")$/ } counts && /^RssAnon:/ { total += $2 / 1024 }")
}

// measure runs 32 callers for two seconds.
func (w way) measure(op func(key string) clientv3.Op) round {
	const callers, period = 32, 2 * time.Second
	var done atomic.Int64
	errs, cpu, began := make([]error, callers), w.allCPUSeconds(), time.Now()
	var calling sync.WaitGroup
	for i := range callers {
		calling.Go(func() {
			for key := fmt.Sprint("/key/", i); time.Since(began) < period && errs[i] == nil; done.Add(1) {
				_, errs[i] = w.client.Do(w.ctx, op(key))
			}
		})
	}
	calling.Wait()
	w.must(errors.Join(errs...))
	took, requests := time.Since(began), float64(done.Load())
	return round{requests / took.Seconds(), 1e6 * (w.allCPUSeconds() - cpu) / requests}
}

func newStockWay(b *testing.B) way {
	r := newRig(b, sandbox.Options{NoKube: true, HoldAt: api.StageStartBootstrap})
	r.startStockNodes()
	return way{r, r.etcd(r.leaderAmong(r.Nodes()))}
}

// BenchmarkThroughput measures each way right beside the baseline, and takes turns at going first. A second stock cluster is the control.
func BenchmarkThroughput(b *testing.B) {
	ours, stock, control := newRig(b, sandbox.Options{NoKube: true, Configure: foundOnNode}), newStockWay(b), newStockWay(b)
	defer ours.close()
	defer stock.close()
	defer control.close()
	ours.healthy()
	// The gateway is restarted so that it chooses the leader.
	ours.must(errors.Join(ours.Client().Kill(), ours.Client().Start()))
	value := strings.Repeat("v", 256)
	rivals := []struct {
		name string
		way
		target   string
		from, to float64
	}{
		{"stock against itself", control, "0.9 to 1.1", 0.9, 1.1},
		{"direct", way{ours, ours.etcd(ours.leaderAmong(ours.Nodes()))}, "≥ 1.2", 1.2, math.Inf(1)},
		{"through the gateway", way{ours, ours.etcd()}, "≥ 1.0", 1, math.Inf(1)},
	}
	for _, kind := range []struct {
		name string
		op   func(string) clientv3.Op
	}{
		{"put", func(key string) clientv3.Op { return clientv3.OpPut(key, value) }},
		{"transaction", func(key string) clientv3.Op {
			return clientv3.OpTxn([]clientv3.Cmp{clientv3.Compare(clientv3.ModRevision(key), ">", 0)}, []clientv3.Op{clientv3.OpPut(key, value)}, []clientv3.Op{clientv3.OpGet(key)})
		}},
		{"get", func(key string) clientv3.Op { return clientv3.OpGet(key) }},
	} {
		pairs := make([][][2]round, len(rivals))
		for run := range *runs {
			for i, rival := range rivals {
				var pair [2]round
				for _, side := range []int{run % 2, 1 - run%2} {
					pair[side] = []way{stock, rival.way}[side].measure(kind.op)
				}
				pairs[i] = append(pairs[i], pair)
			}
		}
		for i, rival := range rivals {
			of := func(value func(stock, rival round) float64) samples {
				return collect(pairs[i], func(p [2]round) float64 { return value(p[0], p[1]) })
			}
			ratio := of(func(s, r round) float64 { return r.rate / s.rate })
			figure(kind.name+", "+rival.name, fmt.Sprintf("%s of %.0f/s; CPU %.0f µs against %.0f", ratio, of(func(s, _ round) float64 { return s.rate }).median(),
				of(func(_, r round) float64 { return r.cpu }).median(), of(func(s, _ round) float64 { return s.cpu }).median()), rival.target, ratio.median() >= rival.from && ratio.median() <= rival.to)
		}
	}
	members, baseline := ours.anonymousMiBOf("exe"), stock.anonymousMiBOf("etcd")
	// The sandbox's own supervisor has the agents' name.
	all := members + ours.anonymousMiBOf("etcdpivot") - stock.anonymousMiBOf("etcdpivot")
	figure("anonymous memory of the members, MiB", fmt.Sprintf("%.0f; stock %.0f", members, baseline), "≤ 1.5 × stock", members <= 1.5*baseline)
	figure("with the agents and the gateway", fmt.Sprintf("%.0f", all), "≤ 1.5 × stock", all <= 1.5*baseline)
}
