package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

// Each script takes a directory as $0. A tmpfs that is mounted in a sandbox is seen only there.
const (
	moveToSmallDisk = `mkdir "$0.disk"; mount -t tmpfs -o size=1m none "$0.disk"; cp -a "$0/." "$0.disk"; mount --move "$0.disk" "$0"`
	fillDisk        = `cat /dev/zero >"$0/filler" || true`
	emptyDisk       = `rm -f "$0/filler"`
	makeReadOnly    = `mount -o remount,bind,ro "$0"`
	makeWritable    = `mount -o remount,bind,rw "$0"`
)

func (c *cluster) inDir(dir, script string) {
	c.t.Helper()
	c.must(c.Client().Run(c.ctx, sandbox.Command{Args: []string{"sh", "-ec", script, dir}}).Err())
}

func (c *cluster) scribble(files ...string) {
	c.t.Helper()
	for _, file := range files {
		c.must(os.WriteFile(file, []byte("\x00garbage"), 0o600))
	}
}

func TestGatewayWithDamagedFilesServesItsOwnClusterOnly(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: foundOnNode})
	before, node, gateway := c.healthy(), c.Host("cp-1"), c.Client()
	route := filepath.Join(gateway.Assets(), "gateway", "route.json")
	restartDamaged := func() {
		c.eventually(func() error {
			if text, err := os.ReadFile(route); !containsAll(string(text), before.ClusterID.String()) {
				return errors.Join(err, errors.New("the route does not name the cluster"))
			}
			return nil
		})
		c.must(errors.Join(gateway.Kill(), os.MkdirAll(filepath.Join(gateway.Assets(), "state"), 0o700)))
		c.scribble(route, filepath.Join(gateway.Assets(), "state", "desired.json"))
		c.must(gateway.Start())
	}
	restartDamaged()
	c.logSays(gateway.Name, "route.json is damaged")
	c.put("/served")

	// Another cluster with the same keys takes the address.
	c.destroy(node)
	restartDamaged()
	c.must(node.Start())
	c.logSays(gateway.Name, "this gateway follows "+before.ClusterID.String())
}

func TestNodeServesWhileItsBundleCannotBeWritten(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, HoldAt: api.StageStartBootstrap, Configure: foundOnNode})
	h := c.Host("cp-2")
	c.inDir(h.Assets(), moveToSmallDisk)
	c.must(c.Resume(c.ctx))
	c.healthy()

	c.inDir(h.Assets(), fillDisk)
	c.expect(c.apply(with(quota(api.GiB), func(cfg *api.Cluster) { cfg.Certificates.Lifetime /= 2 })), 0)
	c.must(errors.Join(h.Kill(), h.Start()))
	c.says("desired.json", "no space left")
	c.until("the new quota is in force", func(s api.Status) bool { return s.Is(api.ConditionUpToDate) })
	equal(t, "the quota of etcd", c.metric(h, "etcd_server_quota_backend_bytes"), float64(api.GiB))

	c.inDir(h.Assets(), emptyDisk)
	c.inDir(h.Assets(), `until grep -q '"quota": "1Gi"' "$0/state/desired.json"; do sleep 0.1; done`)
	c.until("nothing is left to report", func(s api.Status) bool { return len(s.Hosts[1].Notes) == 0 })
}

func TestLostAndDamagedStateIsRebuiltFromBesideTheData(t *testing.T) {
	c := installed(t)
	c.seed()
	c.expect(c.apply(func(cfg *api.Cluster) { cfg.Backup.Keep = 7 }), 0)
	before := c.healthy()
	for _, h := range c.Nodes() {
		c.inDir(h.DataDir(), `until grep -qs '"keep": 7' "$0/member/etcdpivot.json"; do sleep 0.1; done`)
		c.must(h.Kill())
	}
	// With the third node off, no quorum can vouch for either of these two.
	lost, damaged := c.Host("cp-1"), c.Host("cp-2")
	c.must(os.RemoveAll(filepath.Join(lost.Assets(), "state")))
	for _, file := range []string{"desired.json", "record.json", "backup.json", "set-aside.json"} {
		c.scribble(filepath.Join(damaged.Assets(), "state", file))
	}
	c.must(errors.Join(lost.Start(), damaged.Start()))
	after := c.until("it serves", func(s api.Status) bool { return s.Is(api.ConditionAvailable) })
	equal(t, "cluster and config", []uint64{uint64(after.ClusterID), after.ResourceVersion}, []uint64{uint64(before.ClusterID), before.ResourceVersion})
	c.holdsSeed(lost, damaged)
}

func TestLogThatNobodyReadsStopsNothing(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, Nodes: 1, HoldAt: api.StageStartBootstrap, Configure: foundOnNode})
	reader, log, err := os.Pipe()
	c.must(err)
	defer log.Close()
	// This fills the pipe, as a log collector that hangs does.
	go func() { _, _ = log.Write(make([]byte, api.MiB)) }()
	for _, h := range []*sandbox.Host{c.Host("cp-1"), c.Client()} {
		cmd := h.Command("-v=2")
		cmd.Stderr = log
		_, err = h.Spawn(cmd)
		c.must(err)
	}
	c.healthy()
	c.put("/while it hangs")

	c.must(reader.Close())
	c.run("defrag")
	c.put("/once it is gone")
}
