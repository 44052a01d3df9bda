//go:build heavy

package bench

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/s3server"
)

// archiving is a cluster whose store is on an S3 server in the sandbox.
type archiving struct {
	*rig
	env []string
}

func newArchiving(b *testing.B, opts sandbox.Options) archiving {
	opts.HoldAt, opts.Configure = api.StageStartBootstrap, func(cfg *api.Cluster) {
		foundOnNode(cfg)
		cfg.Backup.Store, cfg.Backup.Compress, cfg.Backup.Continuous.Enabled = "s3://"+s3server.Bucket+"/etcd", true, true
	}
	a := archiving{rig: newRig(b, opts)}
	a.env = s3server.StartOn(b, a.Client()).Env()
	for _, h := range a.Nodes() {
		node := h.Command()
		node.Env = a.env
		_, err := h.Spawn(node)
		a.must(err)
	}
	a.must(a.Resume(a.ctx))
	a.archived(1)
	return a
}

func (a archiving) archived(revision int64) {
	a.until(func(s api.Status) bool {
		return s.Is(api.ConditionBackedUp) && s.Archive != nil && s.Archive.Revision >= revision
	})
}

// grow fills the database to 1 GiB, and waits until the archive has caught up.
func (a archiving) grow() {
	a.fillWithObjects(a.etcd())
	a.archived(a.statusOf(a.Nodes()[0]).Header.Revision)
}

func (a archiving) reader(args ...string) []string {
	return slices.Concat([]string{"env"}, a.env, []string{binary, "snapshot"}, args, []string{"--store", a.Config().Backup.Store, "--at", "latest"})
}

// BenchmarkSiteLoss kills every node under load, and finds the oldest acknowledged write that the store lacks.
func BenchmarkSiteLoss(b *testing.B) {
	a := newArchiving(b, sandbox.Options{NoKube: true})
	defer a.close()
	a.grow()
	var lost samples
	for run := range *runs {
		ctx, stop := context.WithCancel(a.ctx)
		client, acked := a.etcd(), make([][]time.Time, 8)
		key := func(writer, n int) string { return fmt.Sprintf("/%d/%d/%d\n", run, writer, n) }
		var writing sync.WaitGroup
		for w := range acked {
			writing.Go(func() {
				for n := 0; ; n++ {
					if _, err := client.Put(ctx, strings.TrimSpace(key(w, n)), strings.Repeat("v", 256)); err != nil {
						return
					}
					acked[w] = append(acked[w], time.Now())
					time.Sleep(20 * time.Millisecond)
				}
			})
		}
		// The runs end at different points of the archive's interval.
		time.Sleep(4*time.Second + time.Duration(run)*2*time.Second/time.Duration(*runs))
		for _, h := range slices.Concat([]*sandbox.Host{a.leaderAmong(a.Nodes())}, a.Nodes()) {
			if a.Running(h.Name) {
				a.must(h.Kill())
			}
		}
		ended := time.Now()
		stop()
		writing.Wait()
		stored := a.Client().Run(a.ctx, sandbox.Command{Args: a.reader("keys", "--prefix", fmt.Sprintf("/%d/", run))})
		a.must(stored.Err())
		var oldest float64
		for w := range acked {
			for n, at := range acked[w] {
				if !strings.Contains(stored.Stdout, key(w, n)) {
					oldest = max(oldest, ended.Sub(at).Seconds())
				}
			}
		}
		lost = append(lost, oldest)
		for _, h := range a.Nodes() {
			node := h.Command()
			node.Env = a.env
			_, err := h.Spawn(node)
			a.must(err)
		}
		a.healthy()
		a.archived(a.statusOf(a.Nodes()[0]).Header.Revision)
	}
	figure("the age of the oldest lost write, s", lost.String(), "≤ 5", slices.Max(lost) <= 5)
}

func (a archiving) turn(on bool) {
	cfg, path := a.Config(), a.Path("cluster.yaml")
	cfg.Backup.Continuous.Enabled = on
	text, err := cfg.YAML()
	a.must(errors.Join(err, os.WriteFile(path, text, 0o600)))
	a.must(a.Etcdpivot(a.ctx, "apply", "--config", path).Err())
	if on {
		// It catches up with the writes that were made while it was off.
		a.archived(a.statusOf(a.Nodes()[0]).Header.Revision)
	}
}

// BenchmarkArchiveCost runs the usual load with the archive on and off. The S3 server shares the cores.
func BenchmarkArchiveCost(b *testing.B) {
	const period = 6 * time.Second
	a := newArchiving(b, sandbox.Options{})
	defer a.close()
	a.grow()
	var rates, tails samples
	for run := range *runs {
		var rate, tail [2]float64
		for _, side := range []int{run % 2, 1 - run%2} {
			a.turn(side == 1)
			load, err := a.StartLoad(a.ctx)
			a.must(err)
			time.Sleep(period)
			report, err := load.Stop(a.ctx)
			a.must(errors.Join(err, report.Err()))
			took := slices.Sorted(slices.Values(collect(report.Requests, func(q sandbox.Request) float64 { return q.Took.Seconds() })))
			rate[side], tail[side] = float64(len(took)), took[len(took)*99/100]
		}
		rates, tails = append(rates, rate[1]/rate[0]), append(tails, tail[1]/tail[0])
	}
	figure("throughput with the archive, against without", rates.String(), "≥ 0.95", rates.median() >= 0.95)
	figure("the p99 latency", tails.String(), "≤ 1.1", tails.median() <= 1.1)
}

// archiverMiB reads the anonymous memory of the agent's second child. The first is the member, and later ones are brief.
func (a archiving) archiverMiB() float64 {
	agent, err := a.Nodes()[0].Process()
	a.must(err)
	script := fmt.Sprintf(`awk '/^RssAnon/ { print $2 / 1024 }' /proc/$(cat /proc/%d/task/*/children | tr ' ' '\n' | sort -n | grep . | sed -n 2p)/status`, agent.PID)
	size, err := strconv.ParseFloat(strings.TrimSpace(a.Client().Run(a.ctx, sandbox.Command{Args: []string{"sh", "-c", script}}).Stdout), 64)
	a.must(err)
	return size
}

// BenchmarkReplay makes changes of 256 bytes to 10,000 keys on one node, a hundred in each transaction.
func BenchmarkReplay(b *testing.B) {
	const keys, each, sampled = 10_000, 100, 5000
	a := newArchiving(b, sandbox.Options{NoKube: true, Nodes: 1})
	defer a.close()
	client, value, made := a.etcd(), make([]byte, 256), 0
	put := func() clientv3.Op {
		_, _ = rand.Read(value)
		made++
		return clientv3.OpPut(fmt.Sprint("/key/", made%keys), string(value))
	}
	began := time.Now()
	for range sampled {
		_, err := client.Do(a.ctx, put())
		a.must(err)
	}
	live := time.Since(began).Seconds() / sampled
	s, get := saver{a.rig, a.Path("unused")}, a.reader("get", "/key/1", "-o", "raw")
	var archiver, reader [2]float64
	for i, changes := range []int{100_000, 1_000_000} {
		for made < changes {
			var puts []clientv3.Op
			for range each {
				puts = append(puts, put())
			}
			_, err := client.Txn(a.ctx).Then(puts...).Commit()
			if a.must(err); made%keys == 0 {
				archiver[i] = max(archiver[i], a.archiverMiB())
			}
		}
		a.archived(a.statusOf(a.Nodes()[0]).Header.Revision)
		reader[i] = s.peakMiB(get)
	}
	if listed := a.Client().Run(a.ctx, sandbox.Command{Args: a.reader("list")[:len(a.env)+6]}).Stdout; strings.Count(listed, "s3://") != 1 {
		b.Fatalf("the replay must start from the first snapshot, and the store has:\n%s", listed)
	}
	took := s.seconds(get)
	speedUp := live * float64(made) / took
	figure("replaying a million changes", fmt.Sprintf("%.1f s, against %.2f ms for each put into etcd: %.0f ×", took, 1000*live, speedUp), "≥ 20 ×", speedUp >= 20)
	figure("the archiver's peak anonymous memory, at 100,000 and a million, MiB", fmt.Sprintf("%.0f and %.0f", archiver[0], archiver[1]), "flat", archiver[1] < 1.5*archiver[0])
	figure("that of the replay with snapshot get", fmt.Sprintf("%.0f and %.0f", reader[0], reader[1]), "flat", reader[1] < 1.5*reader[0])
}
