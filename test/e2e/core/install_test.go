package core

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

func TestInstallIsUnnoticed(t *testing.T) {
	t.Parallel()
	for name, opts := range map[string]sandbox.Options{
		"three nodes under Kubernetes": {},
		"one node":                     {NoKube: true, Nodes: 1},
		"five nodes":                   {NoKube: true, Nodes: 5},
		"no spare machine":             {NoKube: true, Configure: e2e.FoundOnNode},
	} {
		t.Run(name, func(t *testing.T) {
			opts.HoldAt = api.StageScaleUp
			c := e2e.Start(t, opts)
			c.Reach(api.StageScaleUp)
			report := c.Unnoticed(func() {
				c.Must(c.Resume(c.Ctx))
				c.Reach(api.StageComplete)
				if c.Config().HasBootstrapHost() {
					c.Exits(api.BootstrapName, 0)
				}
			})
			if !opts.NoKube && report.CachedReads == 0 {
				t.Error("no LIST was served from the watch cache, so no fallback could have been seen")
			}
			c.HasOnlyItsNodes()
			c.Run("status", "--check")
		})
	}
}

func TestNodesStartBeforeTheBootstrapHost(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, HoldAt: api.StageStartBootstrap})
	c.Must(c.Client().Start())
	for _, h := range c.Nodes() {
		c.Must(h.Start())
	}
	e2e.Equal(t, "stage", c.Says("etcd-bootstrap has not been seen").Stage, api.StageStartBootstrap)
	c.Expect(c.Etcdpivot(c.Ctx, "wait", "--for", "Complete", "--timeout", "3s"), 1, "timed out", "etcd-bootstrap has not been seen")
	c.Expect(c.Etcdpivot(c.Ctx, "status", "--check"), 1, "not healthy")

	c.Must(c.Bootstrap().Start())
	c.Run("wait", "--for", "Complete")
	c.Exits(api.BootstrapName, 0)
	c.HasOnlyItsNodes()
	for _, stage := range api.Stages() {
		c.LogSays(api.BootstrapName, string(stage))
	}
	if log := c.Log("cp-1"); strings.Count(log, "\n") > 40 {
		t.Errorf("a node's log is not quiet:\n%s", log)
	}
}

func TestManualRemovalHoldsUntilRelease(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, HoldAt: api.StageHandOver})
	c.Run("wait", "--for", "condition=NodesServing")
	e2e.Equal(t, "stage", c.Says(`run "etcdpivot release"`).Stage, api.StageScaleUp)
	c.HasMembers(api.BootstrapName, "cp-1", "cp-2", "cp-3")

	var status struct {
		Stage, ClusterID, WaitingFor string
		Members                      []struct {
			Name, ID, Address, Role string
			Leader, Serving         *bool
		}
		Conditions []struct{ Type, Status, Reason, Message string }
	}
	c.Must(json.Unmarshal([]byte(c.Run("status", "-o", "json")), &status))
	if m := status.Members[0]; status.ClusterID == "" || m.Name != "cp-1" || m.ID == "" || m.Address != "10.77.0.11" || m.Role != "voter" || m.Leader == nil || !*m.Serving {
		t.Errorf("status -o json: %+v", status)
	}
	c.Expect(c.On("cp-2", "status", "-o", "yaml"), 0, "stage: ScaleUp", "type: NodesServing")
	_, err := c.Client().Spawn(sandbox.Command{Name: "watch", Args: []string{e2e.Binary, "status", "--watch", "--assets", c.Admin()}})
	c.Must(err)
	c.LogSays("watch", "ScaleUp")

	c.Expect(c.On("cp-2", "release", "-o", "json"), 0, `"changed": true`)
	c.Exits(api.BootstrapName, 0)
	c.Changes(false, "release")
	c.HasOnlyItsNodes()
	c.LogSays("watch", "Complete")

	own := filepath.Join(c.Bootstrap().Assets(), "private", "host.pem")
	c.Opens("the bootstrap host, whose kube-apiserver may still run", e2e.TLSConfig(t, own, own), 2379, 2380, 2382)
	c.Expect(c.Etcdpivot(c.Ctx, "apply", "--revoke-bootstrap"), 0, "etcd-bootstrap had is revoked")
	c.Expect(c.Apply(func(cfg *api.Cluster) { cfg.Backup.Keep = 3 }), 0)
	c.Healthy()
	c.Opens("the bootstrap host, once revoked", e2e.TLSConfig(t, own, own))
	c.Expect(c.On(api.BootstrapName, "status"), 3, "status: the bundle of etcd-bootstrap has been revoked")
}

func TestBootstrapTimesOutResumesAndStaysRetired(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, HoldAt: api.StageStartBootstrap})
	c.Must(errors.Join(c.Client().Start(), c.Bootstrap().Start("--timeout", "8s")))
	first := c.Reach(api.StageScaleUp)
	c.Exits(api.BootstrapName, 1)
	c.LogSays(api.BootstrapName, "timed out after 8s at ScaleUp: cp-1 has not been seen", "run the same command again")

	c.Must(c.Bootstrap().Start("-o", "json"))
	c.Seed()
	c.Must(c.Resume(c.Ctx))
	c.Exits(api.BootstrapName, 0)
	c.LogSays(api.BootstrapName, `"changed": true`)
	e2e.Equal(t, "cluster", c.Healthy().ClusterID, first.ClusterID)
	c.HoldsSeed(c.Nodes()...)

	// Even with no node to ask, and its data gone, a retired host founds nothing.
	c.Must(errors.Join(c.Bootstrap().Partition(), os.RemoveAll(c.Bootstrap().DataDir())))
	c.Expect(c.Bootstrap().Run(c.Ctx, c.Bootstrap().Command()), 0, "has been removed")
	c.Expect(c.Bootstrap().Run(c.Ctx, c.Bootstrap().Command("-o", "json")), 0, `"changed": false`)
	if _, err := os.Stat(c.Bootstrap().DataDir()); err == nil {
		t.Error("the retired bootstrap host made a data directory")
	}
}

func TestReinstalledBootstrapHostFoundsNoSecondCluster(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: 1})
	c.Exits(api.BootstrapName, 0)
	boot := c.Bootstrap()
	c.Must(errors.Join(os.RemoveAll(boot.DataDir()), os.RemoveAll(filepath.Join(boot.Assets(), "state"))))
	c.Expect(boot.Run(c.Ctx, boot.Command()), 0, "has been removed")
	if _, err := os.Stat(boot.DataDir()); err == nil {
		t.Error("the bootstrap host made a data directory")
	}
}

// kubeadm's preflight fetches /version over HTTPS, which a bare gRPC port could not answer.
func TestClientPortAndGatewaySpeakHTTP(t *testing.T) {
	c := e2e.Installed(t)
	cfg, err := c.ClientTLS()
	c.Must(err)
	for _, h2 := range []bool{false, true} {
		client := http.Client{Transport: &http.Transport{DialContext: c.Client().Dial, TLSClientConfig: cfg.Clone(), ForceAttemptHTTP2: h2}}
		for _, base := range []string{"https://127.0.0.1:2378", "https://10.77.0.12:2379"} {
			for path, want := range map[string]string{"/version": `"etcdserver":"3.`, "/health": `"health":"true"`} {
				resp, err := client.Get(base + path)
				c.Must(err)
				body, _ := io.ReadAll(resp.Body)
				if resp.Body.Close(); !strings.Contains(string(body), want) {
					t.Errorf("%s%s: %s", base, path, body)
				}
			}
		}
	}
	node := c.Host("cp-3")
	c.Expect(node.Run(c.Ctx, sandbox.Command{Args: []string{e2e.Etcdctl, "endpoint", "health", "--cluster"}, Env: node.Env()}), 0, "10.77.0.11:2379 is healthy", "10.77.0.13:2379 is healthy")
}
