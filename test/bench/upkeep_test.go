//go:build heavy

package bench

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"golang.org/x/sync/errgroup"

	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/livedin"
	"github.com/etcdpivot/etcdpivot/test/internal/pagecache"
	"github.com/etcdpivot/etcdpivot/test/internal/stockcluster"
)

// upkeepRig is a cluster with the large lived-in database.
type upkeepRig struct {
	*rig
	db    *livedin.Database
	stock bool
}

func newUpkeepRig(b *testing.B, stock bool) upkeepRig {
	db, err := livedin.Open(livedin.Large)
	if err != nil {
		b.Fatal(err)
	}
	r := upkeepRig{newRig(b, db.Options(sandbox.Options{NoKube: true, Configure: onDemandOnly})), db, stock}
	if stock {
		r.must(db.StartStock(r.ctx, r.Sandbox))
	} else {
		r.must(db.Start(r.ctx, r.Sandbox))
	}
	return r
}

// splitOffFollower returns a follower, and the other two.
func (r upkeepRig) splitOffFollower() (*sandbox.Host, []*sandbox.Host) {
	hosts := slices.Clone(r.Nodes())
	i := (slices.Index(hosts, r.leaderAmong(hosts)) + 1) % len(hosts)
	follower := hosts[i]
	return follower, slices.Delete(hosts, i, i+1)
}

// writing runs work beside that many Lease updates a second.
func (r upkeepRig) writing(client *clientv3.Client, rate float64, work func()) (took time.Duration, _ livedin.Report) {
	load, err := r.db.StartLoad(r.ctx, client, livedin.Mix{LeaseUpdates: rate})
	r.must(err)
	began := time.Now()
	work()
	took, report := time.Since(began), load.Stop()
	r.must(report.Err())
	return took, report
}

func databaseOf(h *sandbox.Host) string { return datadir.ToBackendFileName(h.DataDir()) }

func (r upkeepRig) makeCold(hosts ...*sandbox.Host) {
	for _, h := range hosts {
		r.must(pagecache.Evict(databaseOf(h)))
	}
	for _, h := range hosts {
		if cached, err := pagecache.Cached(databaseOf(h)); err != nil || cached > 0.2 {
			r.b.Fatalf("%.0f%% of the database of %s is still in memory: %v", 100*cached, h.Name, err)
		}
	}
}

type upkeepRun struct {
	outOfService, slowestAtOthers time.Duration
	copied                        bool
	compaction, compactionP99     time.Duration
	defragmentation               time.Duration
}

// restart times a follower from its start until it answers a linearizable read.
func (r upkeepRig) restart(run *upkeepRun) {
	const missed, rate = 6000, 500
	follower, others := r.splitOffFollower()
	_, err := follower.Stop(r.ctx)
	r.must(err)
	before, err := os.Stat(databaseOf(follower))
	r.must(err)
	client := r.etcd(others...)
	var writing errgroup.Group
	writing.SetLimit(16)
	for n := range missed {
		writing.Go(func() error {
			_, err := client.Put(r.ctx, fmt.Sprint("/missed/", n%1000), string(make([]byte, 1000)))
			return err
		})
	}
	r.must(writing.Wait())
	took, report := r.writing(client, rate, func() {
		if r.stock {
			r.must(stockcluster.StartMember(follower, "existing", r.Nodes()...))
		} else {
			r.must(follower.Start())
		}
		r.awaitServing(follower)
	})
	after, err := os.Stat(databaseOf(follower))
	r.must(err)
	run.outOfService, run.slowestAtOthers, run.copied = took, report.Latency(1), !os.SameFile(before, after)
}

// compactCold drops the history, as kube-apiserver does, and returns once the member that was asked has deleted it.
func (r upkeepRig) compactCold(run *upkeepRun) {
	client := r.etcd(r.leaderAmong(r.Nodes()))
	r.makeCold(r.Nodes()...)
	took, report := r.writing(client, 200, func() {
		_, err := client.Compact(r.ctx, r.db.Revision, clientv3.WithCompactPhysical())
		r.must(err)
	})
	run.compaction, run.compactionP99 = took, report.Latency(0.99)
}

func (r upkeepRig) defragmentCold(run *upkeepRun) {
	follower, _ := r.splitOffFollower()
	client := r.etcd(follower)
	// This returns once the follower has finished the last compaction too.
	_, err := client.Compact(r.ctx, r.db.Revision+1, clientv3.WithCompactPhysical())
	r.must(err)
	r.makeCold(follower)
	began := time.Now()
	_, err = client.Defragment(r.ctx, clientURLs(follower)[0])
	r.must(err)
	run.defragmentation = time.Since(began)
}

// upkeepRuns holds the runs of etcdpivot, of stock etcd, and of stock etcd again as the control.
type upkeepRuns struct{ ours, stock, control []upkeepRun }

func alternateUpkeep(b *testing.B, steps ...func(upkeepRig, *upkeepRun)) (all upkeepRuns) {
	once := func(stock bool) (run upkeepRun) {
		r := newUpkeepRig(b, stock)
		defer r.close()
		for _, step := range steps {
			step(r, &run)
		}
		return run
	}
	for range *largeRuns {
		all.stock = append(all.stock, once(true))
		all.ours = append(all.ours, once(false))
		all.control = append(all.control, once(true))
	}
	return all
}

// row prints the ratio of the medians. Without a target, most is 0.
func (all upkeepRuns) row(name string, most float64, value func(upkeepRun) float64) {
	ours, stock, control := collect(all.ours, value), collect(all.stock, value), collect(all.control, value)
	ratio, target := ours.median()/stock.median(), "none"
	if most > 0 {
		target = fmt.Sprint("ratio ≤ ", most)
	}
	measured := fmt.Sprintf("%s; stock %s; ratio %.2f; control %.2f", ours, stock, ratio, control.median()/stock.median())
	figure(name, measured, target, most == 0 || ratio <= most)
}

func BenchmarkRestart(b *testing.B) {
	all := alternateUpkeep(b, upkeepRig.restart)
	all.row("out of service after missing 6,000 writes, s", 0.5, func(r upkeepRun) float64 { return r.outOfService.Seconds() })
	slowest := func(r upkeepRun) float64 { return 1000 * r.slowestAtOthers.Seconds() }
	ours := collect(all.ours, slowest)
	figure("slowest write at the others, ms", fmt.Sprintf("%s; stock %s", ours, collect(all.stock, slowest)), "≤ 200", slices.Max(ours) <= 200)
	copied := slices.ContainsFunc(all.ours, func(r upkeepRun) bool { return r.copied })
	figure("the database is copied", fmt.Sprint(copied), "false", !copied)
}

func BenchmarkColdUpkeep(b *testing.B) {
	all := alternateUpkeep(b, upkeepRig.compactCold, upkeepRig.defragmentCold)
	all.row("write p99 during a cold compaction, ms", 0.5, func(r upkeepRun) float64 { return 1000 * r.compactionP99.Seconds() })
	all.row("that compaction, s", 0, func(r upkeepRun) float64 { return r.compaction.Seconds() })
	all.row("a cold defragmentation, s", 0, func(r upkeepRun) float64 { return r.defragmentation.Seconds() })
}
