//go:build heavy

package bench

import (
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/bitrot"
	"github.com/etcdpivot/etcdpivot/test/internal/programs"
)

var objectSize = flag.Int("object-size", 3000, "the size in bytes of the values that make up the database whose members are compared")

// fillWithObjects grows the database to 1 GiB with values of the size of Kubernetes objects. Their number is what a scan pays for.
func (r *rig) fillWithObjects(client *clientv3.Client) {
	value, puts := make([]byte, *objectSize), make([]clientv3.Op, min(128, int(api.MiB)/(*objectSize)))
	for n := 0; r.statusOf(r.Nodes()[0]).DbSizeInUse < int64(api.GiB); {
		for range 50 {
			for i := range puts {
				_, _ = rand.Read(value)
				puts[i], n = clientv3.OpPut(fmt.Sprintf("/fill/%08d", n), string(value)), n+1
			}
			_, err := client.Txn(r.ctx).Then(puts...).Commit()
			r.must(err)
		}
	}
	syscall.Sync()
}

// largeCluster has Kubernetes only after Resume.
func largeCluster(b *testing.B) *rig {
	r := newRig(b, sandbox.Options{HoldAt: api.StageStartBootstrap, Configure: onDemandOnly})
	for _, h := range append(r.Nodes(), r.Client()) {
		r.must(h.Start())
	}
	r.awaitServing(r.Nodes()...)
	r.fillWithObjects(r.etcd())
	return r
}

// awaitComparison returns just after the members have next compared their data.
func (r *rig) awaitComparison() {
	since := time.Now()
	r.until(func(s api.Status) bool {
		return s.Comparison != nil && s.ObservedAt.Add(-time.Duration(s.Comparison.AgeSeconds)*time.Second).After(since)
	})
}

// BenchmarkDamage damages each member in turn. Each has had clients from kube-apiserver's address, which must then list everything again.
func BenchmarkDamage(b *testing.B) {
	r := largeCluster(b)
	defer r.close()
	r.must(r.Resume(r.ctx))
	r.healthy()
	used, err := r.etcd().Get(r.ctx, "/fragile")
	r.must(err)
	hosts := r.Nodes()
	i := slices.IndexFunc(hosts, func(h *sandbox.Host) bool { return r.statusOf(h).Header.MemberId == used.Header.MemberId })
	hosts[i], hosts[2] = hosts[2], hosts[i]
	_, err = r.etcd(r.leaderAmong(hosts)).MoveLeader(r.ctx, r.statusOf(hosts[1]).Header.MemberId)
	r.must(err)
	for i, role := range []string{"a follower", "the leader", "the member that kube-apiserver began with"} {
		closed, repaired, report := r.damage(hosts[i])
		figure("from a damaged byte on "+role+" until it serves no client, s",
			fmt.Sprintf("%.0f; repaired after %.0f", closed.Seconds(), repaired.Seconds()), "≤ 600", closed <= 10*time.Minute)
		writes := len(slices.DeleteFunc(slices.Clone(report.Requests), func(q sandbox.Request) bool { return q.Err == nil || !q.Write }))
		figure("failed writes until then", fmt.Sprintf("%d, beside %d that succeeded and %d failed LISTs; the slowest request took %.2f s",
			writes, report.Acknowledged, report.Failed-writes, report.Slowest.Seconds()), "0", writes+report.Lost == 0)
		b.Log(report.Err())
	}
}

// damage changes one byte just after a comparison, which is the worst moment.
func (r *rig) damage(h *sandbox.Host) (closed, repaired time.Duration, _ sandbox.LoadReport) {
	_, err := r.etcd().Put(r.ctx, "/fragile", bitrot.Sound)
	r.must(err)
	load := r.startLoad()
	r.awaitComparison()
	struck := time.Now()
	r.must(bitrot.Strike(r.ctx, h.DataDir()))
	for ; ; time.Sleep(100 * time.Millisecond) {
		conn, err := r.Client().Dial(r.ctx, "tcp", netip.AddrPortFrom(h.Address(), 2379).String())
		if err != nil {
			r.must(r.ctx.Err())
			break
		}
		r.must(conn.Close())
	}
	closed = time.Since(struck)
	r.until(func(s api.Status) bool {
		return slices.ContainsFunc(s.Differences, func(d api.DifferenceStatus) bool { return d.Host == h.Name && d.State == api.DifferenceReplaced })
	})
	return closed, time.Since(struck), r.stopLoad(load)
}

// slowestWrite writes every 10 ms while work runs.
func (r *rig) slowestWrite(client *clientv3.Client, work func()) (slowest time.Duration) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	for {
		began := time.Now()
		// Stock etcd can hold a write up until it times out.
		if _, err := client.Put(r.ctx, "/probe", "written"); !errors.Is(err, rpctypes.ErrTimeout) {
			r.must(err)
		}
		slowest = max(slowest, time.Since(began))
		select {
		case <-done:
			return slowest
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// writesWhileHashing alternates periods in which every member hashes its data with quiet ones of the same length.
func (r *rig) writesWhileHashing(client *clientv3.Client) (hashing, quiet, took samples) {
	for range *runs {
		began, errs := time.Now(), make([]error, len(r.Nodes()))
		hashing = append(hashing, 1000*r.slowestWrite(client, func() {
			var all sync.WaitGroup
			for i, url := range clientURLs(r.Nodes()...) {
				all.Go(func() { _, errs[i] = client.HashKV(r.ctx, url, 0) })
			}
			all.Wait()
		}).Seconds())
		r.must(errors.Join(errs...))
		period := time.Since(began)
		took, quiet = append(took, period.Seconds()), append(quiet, 1000*r.slowestWrite(client, func() { time.Sleep(period) }).Seconds())
	}
	return hashing, quiet, took
}

func BenchmarkHashing(b *testing.B) {
	b.Run("ours", func(b *testing.B) { largeCluster(b).reportHashing() })
	b.Run("stock", func(b *testing.B) {
		r := newRig(b, sandbox.Options{NoKube: true, HoldAt: api.StageStartBootstrap})
		r.startStockNodes()
		r.fillWithObjects(r.etcd(r.Nodes()...))
		r.reportHashing()
	})
}

func (r *rig) reportHashing() {
	defer r.close()
	hashing, quiet, took := r.writesWhileHashing(r.etcd(r.Nodes()...))
	ratio := hashing.median() / quiet.median()
	figure("slowest write while all members hash, ms", fmt.Sprintf("%s; without hashing %s; ratio %.2f", hashing, quiet, ratio), "ratio ≤ 2", ratio <= 2)
	figure("time to hash, s", took.String(), "none", true)
}

// memberSeconds is the CPU time of the host's member process.
func (r *rig) memberSeconds(h *sandbox.Host) (seconds float64) {
	metrics := h.Run(r.ctx, sandbox.Command{Args: []string{"curl", "-sS", "http://127.0.0.1:2381/metrics"}})
	r.must(metrics.Err())
	_, rest, _ := strings.Cut(metrics.Stdout, "\nprocess_cpu_seconds_total ")
	_, err := fmt.Sscan(rest, &seconds)
	r.must(err)
	return seconds
}

// BenchmarkComparisons takes what an idle member uses over whole cycles, less what it uses between two comparisons.
func BenchmarkComparisons(b *testing.B) {
	r := largeCluster(b)
	defer r.close()
	share := func(during func()) samples {
		began, before := time.Now(), collect(r.Nodes(), r.memberSeconds)
		during()
		used := collect(r.Nodes(), r.memberSeconds)
		for i := range used {
			used[i] = 100 * (used[i] - before[i]) / time.Since(began).Seconds()
		}
		return used
	}
	r.awaitComparison()
	between := share(func() { time.Sleep(20 * time.Second) })
	r.awaitComparison()
	began := time.Now()
	cycles := share(func() {
		for range 3 {
			r.awaitComparison()
		}
	})
	for i := range cycles {
		cycles[i] -= between[i]
	}
	figure("the comparisons' share of a core, %", fmt.Sprintf("%s, with one every %.0f s", cycles, time.Since(began).Seconds()/3), "≤ 2", slices.Max(cycles) <= 2)
}

// BenchmarkFounding times an install whose named hosts are all up, beside the previous release, which waited for none of them.
func BenchmarkFounding(b *testing.B) {
	previous, err := programs.PreviousRelease()
	if err != nil {
		b.Fatal(err)
	}
	install := func(binary string) float64 {
		r := newRig(b, sandbox.Options{Binary: binary, NoKube: true, HoldAt: api.StageStartBootstrap})
		defer r.close()
		began := time.Now()
		for _, h := range append(r.Nodes(), r.Bootstrap()) {
			r.must(h.Start())
		}
		r.awaitServing(r.Nodes()...)
		return time.Since(began).Seconds()
	}
	var ours, before samples
	for range *runs {
		ours, before = append(ours, install(binary)), append(before, install(filepath.Join(previous, "bin", "etcdpivot")))
	}
	figure("from the start of all hosts until every node serves, s", fmt.Sprintf("%s; the previous release %s", ours, before), "at most 0.5 more", ours.median()-before.median() <= 0.5)
}
