//go:build heavy

package bench

import (
	"context"
	"fmt"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/programs"
)

func (r *rig) firstWrite(hosts ...*sandbox.Host) {
	client := r.etcd(hosts...)
	r.retry(func(ctx context.Context) error {
		_, err := client.Put(ctx, "/first", "write")
		return err
	})
}

// Both restores are of one node, so that neither shares the machine with members that catch up.
func ourRestore(b *testing.B, file string, of api.ID) float64 {
	r := newRig(b, sandbox.Options{NoKube: true, Nodes: 1, Configure: onDemandOnly})
	defer r.close()
	r.healthy()
	syscall.Sync()
	began := time.Now()
	r.must(r.Etcdpivot(r.ctx, "restore", "--from", file, "--cluster", of.String(), "--yes").Err())
	r.firstWrite()
	return time.Since(began).Seconds()
}

func stockRestore(b *testing.B, file string) float64 {
	r := newRig(b, sandbox.Options{NoKube: true, Nodes: 1, HoldAt: api.StageStartBootstrap})
	defer r.close()
	etcdutl, err := programs.Stock("etcdutl")
	r.must(err)
	h := r.Nodes()[0]
	syscall.Sync()
	began := time.Now()
	r.must(h.Run(r.ctx, sandbox.Command{Args: []string{
		etcdutl, "snapshot", "restore", file, "--data-dir", h.DataDir(), "--bump-revision=1000000000", "--mark-compacted",
		"--name", h.Name, "--initial-cluster", h.Name + "=" + peerURL(h), "--initial-advertise-peer-urls", peerURL(h),
	}}).Err())
	r.startStock(h, "new", h)
	r.awaitServing(h)
	r.firstWrite(h)
	return time.Since(began).Seconds()
}

func BenchmarkRestore(b *testing.B) {
	store := b.TempDir()
	r := newRig(b, sandbox.Options{NoKube: true, Nodes: 1, Configure: onDemandOnly})
	r.fill(r.etcd(), api.GiB)
	r.must(r.Etcdpivot(r.ctx, "snapshot", "save", "--store", store).Err())
	of := r.healthy().ClusterID
	r.close()
	files, _ := filepath.Glob(filepath.Join(store, "*.db"))
	var ours, stock samples
	for range *largeRuns {
		ours, stock = append(ours, ourRestore(b, files[0], of)), append(stock, stockRestore(b, files[0]))
	}
	ratio := ours.median() / stock.median()
	figure("restoring 1 GiB, to the first write, s", fmt.Sprintf("%s; etcdutl %s; ratio %.2f", ours, stock, ratio), "ratio ≤ 1.5", ratio <= 1.5)
}
