//go:build heavy

package bench

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

var (
	chartFile  = flag.String("chart", "", "where to draw the latency through the hand-over, as SVG")
	stockEvery = flag.Int("stock-every", 1, "run the slow baseline after only each nth of our runs, while tuning")
	lateRuns   = flag.Int("late-runs", 2, "how many further runs start the nodes two minutes late")
)

// handOver is one run. Its times count from the start of the nodes.
type handOver struct {
	sandbox.LoadReport
	began            time.Time
	serving, removed time.Duration
}

func ourHandOver(b *testing.B, late time.Duration) (run handOver) {
	r := newRig(b, sandbox.Options{HoldAt: api.StageScaleUp})
	defer r.close()
	r.until(func(s api.Status) bool { return s.Stage == api.StageScaleUp })
	load := r.startLoad()
	time.Sleep(late)
	run.began = time.Now()
	for _, h := range r.Nodes() {
		r.must(h.Start())
	}
	r.awaitServing(r.Nodes()...)
	run.serving = time.Since(run.began)
	client := r.etcd(r.Nodes()[0])
	r.retry(func(ctx context.Context) error {
		list, err := client.MemberList(ctx)
		if err == nil && len(list.Members) != len(r.Nodes()) {
			err = errors.New("the bootstrap member is still there")
		}
		return err
	})
	run.removed = time.Since(run.began)
	run.LoadReport = r.stopLoad(load)
	return run
}

func stockHandOver(b *testing.B) (run handOver) {
	r := newRig(b, sandbox.Options{HoldAt: api.StageStartBootstrap})
	defer r.close()
	boot, first := r.Bootstrap(), r.Nodes()[0]
	r.startStock(boot, "new", boot)
	r.awaitServing(boot)
	r.must(r.StartKubernetes(r.ctx, clientURLs(append(r.Nodes(), boot)...)...))
	admin, id, load := r.etcd(boot), r.statusOf(boot).Header.MemberId, r.startLoad()
	run.began = time.Now()
	r.growStock(admin)
	r.awaitServing(r.Nodes()...)
	run.serving = time.Since(run.began)
	_, err := admin.MoveLeader(r.ctx, r.statusOf(first).Header.MemberId)
	r.must(err)
	client := r.etcd(first)
	r.retryEach(10*time.Second, func(ctx context.Context) error {
		_, err := client.MemberRemove(ctx, id)
		return err
	})
	run.removed = time.Since(run.began)
	run.LoadReport = r.stopLoad(load)
	return run
}

func BenchmarkHandOver(b *testing.B) {
	var ours, stock, late []handOver
	for run := range *runs {
		if ours = append(ours, ourHandOver(b, 0)); run%*stockEvery == 0 {
			stock = append(stock, stockHandOver(b))
		}
	}
	for range *lateRuns {
		late = append(late, ourHandOver(b, 2*time.Minute))
	}
	row := func(name string, value func(handOver) float64, target string, met func(ours, stock samples) bool) {
		o, s := collect(ours, value), collect(stock, value)
		figure(name, fmt.Sprintf("%s; stock %s", o, s), target, met(o, s))
	}
	disturbances := func(h handOver) float64 { return noticed(h.LoadReport) }
	row("failed requests", func(h handOver) float64 { return float64(h.Failed) }, "0 in every run", func(o, _ samples) bool { return slices.Max(o) == 0 })
	row("those, with lost writes, missed events, cache restarts and fallbacks", disturbances, "0 in every run", func(o, _ samples) bool { return slices.Max(o) == 0 })
	if all := collect(late, disturbances); len(all) > 0 {
		figure("the same, with the nodes 2 minutes late", all.String(), "0 in every run", slices.Max(all) == 0)
	}
	row("slowest request, s", func(h handOver) float64 { return h.Slowest.Seconds() }, "median ≤ 0.25, none over 1",
		func(o, _ samples) bool { return o.median() <= 0.25 && slices.Max(o) <= 1 })
	row("nodes started → three serving voters, s", func(h handOver) float64 { return h.serving.Seconds() }, "≤ 0.15 × stock",
		func(o, s samples) bool { return o.median() <= 0.15*s.median() })
	row("nodes started → bootstrap removed, s", func(h handOver) float64 { return h.removed.Seconds() }, "≤ 1.15 × 5",
		func(o, _ samples) bool { return o.median() <= 1.15*5 })
	if *chartFile != "" {
		if err := os.WriteFile(*chartFile, chart(typical(ours), typical(stock)), 0o644); err != nil {
			b.Fatal(err)
		}
	}
}

// typical is the run whose slowest request is the median.
func typical(all []handOver) handOver {
	return slices.SortedFunc(slices.Values(all), func(a, b handOver) int { return cmp.Compare(a.Slowest, b.Slowest) })[len(all)/2]
}
