//go:build heavy

// Package bench measures etcdpivot beside stock etcd of the same version. Each benchmark
// prints its figures against their targets; a missed target is reported, and fails nothing.
package bench

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"os"
	"sync"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/programs"
	"github.com/etcdpivot/etcdpivot/test/internal/stockcluster"
)

var runs = flag.Int("runs", 10, "how often to alternate ours and the baseline")

var binary string

func TestMain(m *testing.M) {
	var err, stockErr error
	binary, err = programs.Etcdpivot("plain")
	_, stockErr = programs.Stock("etcd")
	if err = errors.Join(err, stockErr); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	m.Run()
}

// rig is a sandbox that one run owns, and closes before the next begins.
type rig struct {
	*sandbox.Sandbox
	b       *testing.B
	ctx     context.Context
	closers []func()
}

func newRig(b *testing.B, opts sandbox.Options) *rig {
	opts.Binary = cmp.Or(opts.Binary, binary)
	ctx, cancel := context.WithTimeout(b.Context(), 15*time.Minute)
	s, err := sandbox.Start(ctx, opts)
	if err != nil {
		b.Fatal(err)
	}
	return &rig{s, b, ctx, []func(){cancel}}
}

func (r *rig) close() {
	if r.b.Failed() {
		r.b.Log(r.Tails())
	}
	for _, closer := range r.closers {
		closer()
	}
	r.must(r.Close())
}

func (r *rig) must(err error) {
	r.b.Helper()
	if err != nil {
		r.b.Fatal(err)
	}
}

func (r *rig) etcd(hosts ...*sandbox.Host) *clientv3.Client {
	client, err := r.Etcd(clientURLs(hosts...)...)
	r.must(err)
	r.closers = append(r.closers, func() { _ = client.Close() })
	return client
}

func clientURLs(hosts ...*sandbox.Host) (urls []string) {
	for _, h := range hosts {
		urls = append(urls, api.URL(h.Address(), 2379))
	}
	return urls
}

// retry tries every 10 ms, and gives each try a second.
func (r *rig) retry(try func(context.Context) error) {
	r.b.Helper()
	r.retryEach(time.Second, try)
}

func (r *rig) retryEach(limit time.Duration, try func(context.Context) error) {
	r.b.Helper()
	for {
		ctx, cancel := context.WithTimeout(r.ctx, limit)
		err := try(ctx)
		if cancel(); err == nil {
			return
		}
		if r.ctx.Err() != nil {
			r.b.Fatal(err)
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func (r *rig) awaitServing(hosts ...*sandbox.Host) {
	r.must(stockcluster.AwaitServing(r.ctx, r.Sandbox, hosts...))
}

func (r *rig) until(done func(api.Status) bool) api.Status {
	r.b.Helper()
	status, err := r.WaitFor(r.ctx, done)
	r.must(err)
	return status
}

func (r *rig) healthy() api.Status {
	since := time.Now()
	return r.until(func(s api.Status) bool { return s.ObservedAt.After(since) && s.Unhealthy() == "" && s.WaitingFor == "" })
}

func (r *rig) startLoad() *sandbox.Load {
	load, err := r.StartLoad(r.ctx)
	r.must(err)
	r.must(load.AwaitWrites(r.ctx, 500))
	return load
}

func (r *rig) stopLoad(load *sandbox.Load) sandbox.LoadReport {
	r.must(load.AwaitWrites(r.ctx, 500))
	report, err := load.Stop(r.ctx)
	r.must(err)
	return report
}

// fill writes that much random data, in values of 128 KiB under /fill/.
func (r *rig) fill(client *clientv3.Client, size api.Size) {
	const each, writers = 128 * api.KiB, 4
	errs := make([]error, writers)
	var writing sync.WaitGroup
	for w := range writers {
		writing.Go(func() {
			value := make([]byte, each)
			for n := w; n < int(size/each) && errs[w] == nil; n += writers {
				_, _ = rand.Read(value)
				_, errs[w] = client.Put(r.ctx, fmt.Sprintf("/fill/%d/%d", n%2, n), string(value))
			}
		})
	}
	writing.Wait()
	r.must(errors.Join(errs...))
}

func foundOnNode(cfg *api.Cluster) { cfg.Bootstrap = api.Bootstrap{Node: cfg.Nodes[0].Name} }
