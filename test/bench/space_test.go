//go:build heavy

package bench

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

var largeRuns = flag.Int("large-runs", 3, "how often to alternate where a run writes 1 GiB, or takes stock etcd ten seconds")

func onDemandOnly(cfg *api.Cluster) {
	foundOnNode(cfg)
	cfg.Backup.Enabled, cfg.Maintenance.Defragmentation.Enabled = new(false), new(false)
}

// halfFree leaves a database of 1 GiB, every other value of which is deleted and compacted away.
func (r *rig) halfFree(client *clientv3.Client) {
	r.fill(client, api.GiB)
	resp, err := client.Delete(r.ctx, "/fill/0/", clientv3.WithPrefix())
	r.must(err)
	_, err = client.Compact(r.ctx, resp.Header.Revision, clientv3.WithCompactPhysical())
	r.must(err)
	syscall.Sync()
}

func ourDefrag(b *testing.B) sandbox.LoadReport {
	r := newRig(b, sandbox.Options{HoldAt: api.StageStartBootstrap, Configure: onDemandOnly})
	defer r.close()
	for _, h := range append(r.Nodes(), r.Client()) {
		r.must(h.Start())
	}
	r.awaitServing(r.Nodes()...)
	r.halfFree(r.etcd())
	r.must(r.Resume(r.ctx))
	r.healthy()
	load := r.startLoad()
	r.must(r.Etcdpivot(r.ctx, "defrag").Err())
	return r.stopLoad(load)
}

func stockDefrag(b *testing.B) sandbox.LoadReport {
	r := newRig(b, sandbox.Options{HoldAt: api.StageStartBootstrap})
	defer r.close()
	r.startStockNodes()
	client := r.etcd(r.Nodes()...)
	r.halfFree(client)
	r.must(r.StartKubernetes(r.ctx, clientURLs(r.Nodes()...)...))
	load := r.startLoad()
	for _, url := range clientURLs(r.Nodes()...) {
		_, err := client.Defragment(r.ctx, url)
		r.must(err)
	}
	return r.stopLoad(load)
}

func BenchmarkDefrag(b *testing.B) {
	var ours, stock []sandbox.LoadReport
	for range *largeRuns {
		ours, stock = append(ours, ourDefrag(b)), append(stock, stockDefrag(b))
	}
	slowest := func(r sandbox.LoadReport) float64 { return r.Slowest.Seconds() }
	o, s := collect(ours, noticed), collect(stock, noticed)
	figure("failed requests, cache restarts and fallbacks", fmt.Sprintf("%s; stock %s", o, s), "0", slices.Max(o) == 0)
	o, s = collect(ours, slowest), collect(stock, slowest)
	figure("slowest request, s", fmt.Sprintf("%s; stock %s; ratio %.2f", o, s, o.median()/s.median()), "ratio ≤ 0.15", o.median() <= 0.15*s.median())
}

var defragTook = regexp.MustCompile(`"Defragmented".* took="([^"]+)"`)

// BenchmarkNoSpace fills a quota of 1 GiB: half with live data, and the rest by churn.
func BenchmarkNoSpace(b *testing.B) {
	var total, beyond samples
	for range *largeRuns {
		r := newRig(b, sandbox.Options{NoKube: true, Configure: func(cfg *api.Cluster) {
			onDemandOnly(cfg)
			// Nothing may step in before the alarm, so the cure is allowed only once it stands.
			cfg.Storage.Quota, cfg.Maintenance.Compaction.Mode = api.GiB, api.CompactionOff
		}})
		r.healthy()
		client, value := r.etcd(), strings.Repeat("v", int(api.MiB))
		r.fill(client, 512*api.MiB)
		cfg := r.Config()
		cfg.Maintenance.Compaction.Mode, cfg.Maintenance.Defragmentation.Enabled = api.CompactionAuto, new(true)
		data, err := cfg.YAML()
		r.must(errors.Join(err, os.WriteFile(r.Path("cure.yaml"), data, 0o600)))
		for !errors.Is(err, rpctypes.ErrNoSpace) {
			r.must(err)
			_, err = client.Put(r.ctx, "/churn", value)
		}
		began := time.Now()
		r.must(r.Etcdpivot(r.ctx, "apply", "--config", r.Path("cure.yaml")).Err())
		r.retry(func(ctx context.Context) error {
			_, err := client.Put(ctx, "/writable", "again")
			return err
		})
		took := time.Since(began)
		total = append(total, took.Seconds())
		for _, h := range r.Nodes() {
			for _, match := range defragTook.FindAllStringSubmatch(r.Log(h.Name), -1) {
				copying, err := time.ParseDuration(match[1])
				r.must(err)
				took -= copying
			}
		}
		beyond = append(beyond, took.Seconds())
		r.close()
	}
	figure("alarm → writable, s", fmt.Sprintf("%s, of which not defragmenting %s", total, beyond), "≤ 15 beside the defragmentation", slices.Max(beyond) <= 15)
}
