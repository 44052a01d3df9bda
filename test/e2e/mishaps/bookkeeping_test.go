package mishaps

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

func TestGatewayWithDamagedFilesServesItsOwnClusterOnly(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: e2e.FoundOnNode})
	before, node, gateway := c.Healthy(), c.Host("cp-1"), c.Client()
	route := filepath.Join(gateway.Assets(), "gateway", "route.json")
	restartDamaged := func() {
		c.Eventually(func() error {
			if text, err := os.ReadFile(route); !e2e.ContainsAll(string(text), before.ClusterID.String()) {
				return errors.Join(err, errors.New("the route does not name the cluster"))
			}
			return nil
		})
		c.Must(errors.Join(gateway.Kill(), os.MkdirAll(filepath.Join(gateway.Assets(), "state"), 0o700)))
		c.Scribble(route, filepath.Join(gateway.Assets(), "state", "desired.json"))
		c.Must(gateway.Start())
	}
	restartDamaged()
	c.LogSays(gateway.Name, "route.json is damaged")
	c.Put("/served")

	// Another cluster with the same keys takes the address.
	c.Destroy(node)
	restartDamaged()
	c.Must(node.Start())
	c.LogSays(gateway.Name, "this gateway follows "+before.ClusterID.String())
}

func TestNodeServesWhileItsBundleCannotBeWritten(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, HoldAt: api.StageStartBootstrap, Configure: e2e.FoundOnNode})
	h := c.Host("cp-2")
	c.InDir(h.Assets(), e2e.MoveToSmallDisk)
	c.Must(c.Resume(c.Ctx))
	c.Healthy()

	c.InDir(h.Assets(), e2e.FillDisk)
	c.Expect(c.Apply(e2e.With(e2e.Quota(api.GiB), func(cfg *api.Cluster) { cfg.Certificates.Lifetime /= 2 })), 0)
	c.Must(errors.Join(h.Kill(), h.Start()))
	c.Says("desired.json", "no space left")
	c.Until("the new quota is in force", func(s api.Status) bool { return s.Is(api.ConditionUpToDate) })
	e2e.Equal(t, "the quota of etcd", c.Metric(h, "etcd_server_quota_backend_bytes"), float64(api.GiB))

	c.InDir(h.Assets(), e2e.EmptyDisk)
	c.InDir(h.Assets(), `until grep -q '"quota": "1Gi"' "$0/state/desired.json"; do sleep 0.1; done`)
	c.Until("nothing is left to report", func(s api.Status) bool { return len(s.Hosts[1].Notes) == 0 })
}

func TestLostAndDamagedStateIsRebuiltFromBesideTheData(t *testing.T) {
	c := e2e.Installed(t)
	c.Seed()
	c.Expect(c.Apply(func(cfg *api.Cluster) { cfg.Backup.Keep = 7 }), 0)
	before := c.Healthy()
	for _, h := range c.Nodes() {
		c.InDir(h.DataDir(), `until grep -qs '"keep": 7' "$0/member/etcdpivot.json"; do sleep 0.1; done`)
		c.Must(h.Kill())
	}
	// With the third node off, no quorum can vouch for either of these two.
	lost, damaged := c.Host("cp-1"), c.Host("cp-2")
	c.Must(os.RemoveAll(filepath.Join(lost.Assets(), "state")))
	for _, file := range []string{"desired.json", "record.json", "backup.json", "set-aside.json"} {
		c.Scribble(filepath.Join(damaged.Assets(), "state", file))
	}
	c.Must(errors.Join(lost.Start(), damaged.Start()))
	after := c.Until("it serves", func(s api.Status) bool { return s.Is(api.ConditionAvailable) })
	e2e.Equal(t, "cluster and config", []uint64{uint64(after.ClusterID), after.ResourceVersion}, []uint64{uint64(before.ClusterID), before.ResourceVersion})
	c.HoldsSeed(lost, damaged)
}

func TestLogThatNobodyReadsStopsNothing(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: 1, HoldAt: api.StageStartBootstrap, Configure: e2e.FoundOnNode})
	reader, log, err := os.Pipe()
	c.Must(err)
	defer log.Close()
	// This fills the pipe, as a log collector that hangs does.
	go func() { _, _ = log.Write(make([]byte, api.MiB)) }()
	for _, h := range []*sandbox.Host{c.Host("cp-1"), c.Client()} {
		cmd := h.Command("-v=2")
		cmd.Stderr = log
		_, err = h.Spawn(cmd)
		c.Must(err)
	}
	c.Healthy()
	c.Put("/while it hangs")

	c.Must(reader.Close())
	c.Run("defrag")
	c.Put("/once it is gone")
}
