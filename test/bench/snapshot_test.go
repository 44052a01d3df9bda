//go:build heavy

package bench

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"filippo.io/age"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/programs"
)

// saver runs commands on the client host that each write a snapshot into dir.
type saver struct {
	*rig
	dir string
}

// command empties the directory and settles the disk, so that no run pays for the one before.
func (s saver) command(args []string) sandbox.Command {
	s.must(os.RemoveAll(s.dir))
	s.must(os.Mkdir(s.dir, 0o700))
	syscall.Sync()
	return sandbox.Command{Name: "saver", Args: args, Env: append(s.Env(), "ETCDPIVOT_ASSETS="+s.Admin(), "ETCDCTL_ENDPOINTS="+s.followerURL())}
}

func (s saver) followerURL() string {
	nodes := s.Nodes()
	if s.leaderAmong(nodes).Name == nodes[0].Name {
		return clientURLs(nodes[len(nodes)-1])[0]
	}
	return clientURLs(nodes[0])[0]
}

func (s saver) seconds(args []string) float64 {
	cmd := s.command(args)
	began := time.Now()
	s.must(s.Client().Run(s.ctx, cmd).Err())
	return time.Since(began).Seconds()
}

// peakMiB samples anonymous memory in a run of its own, since looking costs time.
func (s saver) peakMiB(args []string) (peak float64) {
	p, err := s.Client().Spawn(s.command(args))
	s.must(err)
	for s.Running("saver") {
		status := s.Client().Run(s.ctx, sandbox.Command{Args: []string{"cat", fmt.Sprintf("/proc/%d/status", p.PID)}}).Stdout
		_, rest, _ := strings.Cut(status, "RssAnon:")
		var kiB float64
		if _, err := fmt.Sscan(rest, &kiB); err == nil {
			peak = max(peak, kiB/1024)
		}
		time.Sleep(10 * time.Millisecond)
	}
	if code, err := p.Wait(s.ctx); err != nil || code != 0 || peak == 0 {
		s.b.Fatalf("%q exited with %d at %.0f MiB: %v", args, code, peak, err)
	}
	return peak
}

func BenchmarkSnapshotSave(b *testing.B) {
	r := newRig(b, sandbox.Options{NoKube: true, Configure: onDemandOnly})
	defer r.close()
	etcdctl, err := programs.Stock("etcdctl")
	r.must(err)
	key, err := age.GenerateX25519Identity()
	r.must(err)
	s := saver{r, r.Path("saved")}
	plain := []string{binary, "snapshot", "save", "--store", s.dir}
	packed := []string{binary, "snapshot", "save", "--store", s.dir, "--compress", "--recipient", key.Recipient().String()}
	stock := []string{etcdctl, "snapshot", "save", r.Path("saved", "stock.db")}

	r.healthy()
	r.fill(r.etcd(), 256*api.MiB)
	smallPlain, smallPacked := s.peakMiB(plain), s.peakMiB(packed)
	r.fill(r.etcd(), 768*api.MiB)
	r.healthy()
	largePlain, largePacked := s.peakMiB(plain), s.peakMiB(packed)

	var ours, theirs samples
	for range *largeRuns {
		ours, theirs = append(ours, s.seconds(plain)), append(theirs, s.seconds(stock))
	}
	ratio := ours.median() / theirs.median()
	figure("saving 1 GiB, s", fmt.Sprintf("%s, read back; etcdctl %s; ratio %.2f", ours, theirs, ratio), "ratio ≤ 1.2", ratio <= 1.2)
	figure("the saver's peak anonymous memory at 256 MiB and at 1 GiB, MiB", fmt.Sprintf("%.1f and %.1f", smallPlain, largePlain), "flat", largePlain < 1.5*smallPlain)
	figure("the same, compressed and encrypted, MiB", fmt.Sprintf("%.1f and %.1f", smallPacked, largePacked), "flat", largePacked < 1.5*smallPacked)
}
