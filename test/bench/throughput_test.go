//go:build heavy

package bench

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/livedin"
	"github.com/etcdpivot/etcdpivot/test/internal/programs"
)

// round is the requests a second, and the microseconds of CPU that all of the cluster's processes spend on each.
type round struct{ rate, cpu float64 }

// leaseCall is one request about a Node's Lease.
type leaseCall func(c contender, lease *mvccpb.KeyValue) error

func updateLease(c contender, lease *mvccpb.KeyValue) error {
	key := string(lease.Key)
	reply, err := c.client.Txn(c.ctx).If(clientv3.Compare(clientv3.ModRevision(key), "=", lease.ModRevision)).
		Then(clientv3.OpPut(key, string(lease.Value))).Else(clientv3.OpGet(key)).Commit()
	if err != nil {
		return err
	}
	if !reply.Succeeded {
		return errors.New("an update has met a conflict")
	}
	lease.ModRevision = reply.Header.Revision
	return nil
}

func getLease(c contender, lease *mvccpb.KeyValue) error {
	_, err := c.client.Get(c.ctx, string(lease.Key))
	return err
}

// saturate runs 32 callers on one connection for a second.
func (c contender) saturate(call leaseCall) round {
	const callers, period = 32, time.Second
	leases, err := c.client.Get(c.ctx, livedin.NodeLeases, clientv3.WithPrefix(), clientv3.WithLimit(callers))
	c.must(err)
	var done atomic.Int64
	var took time.Duration
	cpu := c.serving().cpuDuring(func() {
		var calling errgroup.Group
		began := time.Now()
		for _, lease := range leases.Kvs {
			calling.Go(func() (err error) {
				for ; time.Since(began) < period && err == nil; done.Add(1) {
					err = call(c, lease)
				}
				return err
			})
		}
		c.must(calling.Wait())
		took = time.Since(began)
	})
	requests := float64(done.Load())
	return round{requests / took.Seconds(), 1e6 * cpu.Seconds() / requests}
}

// BenchmarkThroughput measures ordinary requests on three members with the small database.
func BenchmarkThroughput(b *testing.B) {
	source, err := programs.PreviousRelease()
	if err != nil {
		b.Fatal(err)
	}
	db, opts := openDatabase(b, livedin.Small), sandbox.Options{NoKube: true}
	control, stock, ours := stockContender(b, db, opts), stockContender(b, db, opts), ourContender(b, db, opts)
	opts.Binary = filepath.Join(source, "bin", "etcdpivot")
	contenders := []contender{control, stock, ours.directly(), ours, ourContender(b, db, opts)}
	for _, kind := range []struct {
		name string
		call leaseCall
	}{{"a write", updateLease}, {"a get", getLease}} {
		measure := func(c contender) round { return c.saturate(kind.call) }
		inTurns(1, measure, contenders...)
		rounds := inTurns(*runs, measure, contenders...)
		cpu := func(i int) samples { return collect(rounds[i], func(r round) float64 { return r.cpu }) }
		rate := func(i int) float64 { return collect(rounds[i], func(r round) float64 { return r.rate }).median() }
		scatter := cpu(0).over(cpu(1))
		row := func(way string, i int, baseline string, j int) {
			ratio := cpu(i).over(cpu(j))
			figure(fmt.Sprintf("CPU of %s, %s, µs", kind.name, way),
				fmt.Sprintf("%.0f at %.0f/s; %s %.0f at %.0f/s; %s ×", cpu(i).median(), rate(i), baseline, cpu(j).median(), rate(j), ratio),
				fmt.Sprintf("within the control's %s ×", scatter), ratio.median() <= max(slices.Max(scatter), 1))
		}
		row("direct", 2, "stock", 1)
		row("through the gateway", 3, "the previous release", 4)
	}
	baseline := stock.serving().anonymousMiB().total()
	memory := func(name string, of processSet) {
		used := of.anonymousMiB().total()
		figure(name, fmt.Sprintf("%.0f; stock %.0f", used, baseline), "≤ 1.5 × stock", used <= 1.5*baseline)
	}
	memory("anonymous memory of the members, MiB", ours.serving().members())
	memory("with the agents and the gateway", ours.serving())
}
