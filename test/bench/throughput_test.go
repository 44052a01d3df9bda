//go:build bench

package bench

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

// rate is the requests a second that 32 callers get through one connection, over two seconds.
func (r *rig) rate(client *clientv3.Client, op func(key string) clientv3.Op) float64 {
	const callers, period = 32, 2 * time.Second
	var done atomic.Int64
	errs, began := make([]error, callers), time.Now()
	var calling sync.WaitGroup
	for i := range callers {
		calling.Go(func() {
			for key := fmt.Sprint("/key/", i); time.Since(began) < period && errs[i] == nil; done.Add(1) {
				_, errs[i] = client.Do(r.ctx, op(key))
			}
		})
	}
	calling.Wait()
	r.must(errors.Join(errs...))
	return float64(done.Load()) / time.Since(began).Seconds()
}

func BenchmarkThroughput(b *testing.B) {
	ours := newRig(b, sandbox.Options{NoKube: true, Configure: foundOnNode})
	defer ours.close()
	stock := newRig(b, sandbox.Options{NoKube: true, HoldAt: api.StageStartBootstrap})
	defer stock.close()
	stock.startStockNodes()
	ours.healthy()
	// All three end at a leader. The gateway is restarted so that it chooses anew.
	ours.must(errors.Join(ours.Client().Kill(), ours.Client().Start()))
	ways := []*clientv3.Client{stock.etcd(stock.leaderAmong(stock.Nodes())), ours.etcd(ours.leaderAmong(ours.Nodes())), ours.etcd()}
	value := strings.Repeat("v", 256)
	for _, kind := range []struct {
		name string
		op   func(string) clientv3.Op
	}{
		{"put", func(key string) clientv3.Op { return clientv3.OpPut(key, value) }},
		{"get", func(key string) clientv3.Op { return clientv3.OpGet(key) }},
	} {
		var base, direct, gateway samples
		for run := range *runs {
			rates := make([]float64, len(ways))
			for i := range ways {
				// Each way takes its turn at going first.
				way := (i + run) % len(ways)
				rates[way] = ours.rate(ways[way], kind.op)
			}
			base, direct, gateway = append(base, rates[0]), append(direct, rates[1]/rates[0]), append(gateway, rates[2]/rates[0])
		}
		figure(kind.name+", direct, against stock", fmt.Sprintf("%s of %.0f/s", direct, base.median()), "≥ 0.95", direct.median() >= 0.95)
		figure(kind.name+", through the gateway", gateway.String(), "≥ 0.85", gateway.median() >= 0.85)
	}
}
