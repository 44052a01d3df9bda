package e2e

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
)

func TestInstallIsUnnoticed(t *testing.T) {
	t.Parallel()
	for name, opts := range map[string]sandbox.Options{
		"three nodes under Kubernetes": {},
		"one node":                     {NoKube: true, Nodes: 1},
		"five nodes":                   {NoKube: true, Nodes: 5},
		"no spare machine":             {NoKube: true, Configure: foundOnNode},
	} {
		t.Run(name, func(t *testing.T) {
			opts.HoldAt = api.StageScaleUp
			c := start(t, opts)
			c.reach(api.StageScaleUp)
			report := c.unnoticed(func() {
				c.must(c.Resume(c.ctx))
				c.reach(api.StageComplete)
				if c.Config().HasBootstrapHost() {
					c.exits(api.BootstrapName, 0)
				}
			})
			if !opts.NoKube && report.CachedReads == 0 {
				t.Error("no LIST was served from the watch cache, so no fallback could have been seen")
			}
			c.hasOnlyItsNodes()
			c.run("status", "--check")
		})
	}
}

func TestNodesStartBeforeTheBootstrapHost(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, HoldAt: api.StageStartBootstrap})
	c.must(c.Client().Start())
	for _, h := range c.Nodes() {
		c.must(h.Start())
	}
	equal(t, "stage", c.says("etcd-bootstrap has not been seen").Stage, api.StageStartBootstrap)
	c.expect(c.Etcdpivot(c.ctx, "wait", "--for", "Complete", "--timeout", "3s"), 1, "timed out", "etcd-bootstrap has not been seen")
	c.expect(c.Etcdpivot(c.ctx, "status", "--check"), 1, "not healthy")

	c.must(c.Bootstrap().Start())
	c.run("wait", "--for", "Complete")
	c.exits(api.BootstrapName, 0)
	c.hasOnlyItsNodes()
	for _, stage := range api.Stages() {
		c.logSays(api.BootstrapName, string(stage))
	}
	if log := c.Log("cp-1"); strings.Count(log, "\n") > 40 {
		t.Errorf("a node's log is not quiet:\n%s", log)
	}
}

func TestManualRemovalHoldsUntilRelease(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, HoldAt: api.StageHandOver})
	c.run("wait", "--for", "condition=NodesServing")
	equal(t, "stage", c.says(`run "etcdpivot release"`).Stage, api.StageScaleUp)
	c.hasMembers(api.BootstrapName, "cp-1", "cp-2", "cp-3")

	var status struct {
		Stage, ClusterID, WaitingFor string
		Members                      []struct {
			Name, ID, Address, Role string
			Leader, Serving         *bool
		}
		Conditions []struct{ Type, Status, Reason, Message string }
	}
	c.must(json.Unmarshal([]byte(c.run("status", "-o", "json")), &status))
	if m := status.Members[0]; status.ClusterID == "" || m.Name != "cp-1" || m.ID == "" || m.Address != "10.77.0.11" || m.Role != "voter" || m.Leader == nil || !*m.Serving {
		t.Errorf("status -o json: %+v", status)
	}
	c.expect(c.on("cp-2", "status", "-o", "yaml"), 0, "stage: ScaleUp", "type: NodesServing")
	_, err := c.Client().Spawn(sandbox.Command{Name: "watch", Args: []string{binary, "status", "--watch", "--assets", c.Admin()}})
	c.must(err)
	c.logSays("watch", "ScaleUp")

	c.expect(c.on("cp-2", "release", "-o", "json"), 0, `"changed": true`)
	c.exits(api.BootstrapName, 0)
	c.changes(false, "release")
	c.hasOnlyItsNodes()
	c.logSays("watch", "Complete")

	own := filepath.Join(c.Bootstrap().Assets(), "private", "host.pem")
	c.opens("the bootstrap host, whose kube-apiserver may still run", tlsConfig(t, own, own), 2379, 2380, 2382)
	c.expect(c.Etcdpivot(c.ctx, "apply", "--revoke-bootstrap"), 0, "etcd-bootstrap had is revoked")
	c.expect(c.apply(func(cfg *api.Cluster) { cfg.Backup.Keep = 3 }), 0)
	c.healthy()
	c.opens("the bootstrap host, once revoked", tlsConfig(t, own, own))
	c.expect(c.on(api.BootstrapName, "status"), 3, "status: the bundle of etcd-bootstrap has been revoked")
}

func TestBootstrapTimesOutResumesAndStaysRetired(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, HoldAt: api.StageStartBootstrap})
	c.must(errors.Join(c.Client().Start(), c.Bootstrap().Start("--timeout", "8s")))
	first := c.reach(api.StageScaleUp)
	c.exits(api.BootstrapName, 1)
	c.logSays(api.BootstrapName, "timed out after 8s at ScaleUp: cp-1 has not been seen", "run the same command again")

	c.must(c.Bootstrap().Start("-o", "json"))
	c.seed()
	c.must(c.Resume(c.ctx))
	c.exits(api.BootstrapName, 0)
	c.logSays(api.BootstrapName, `"changed": true`)
	equal(t, "cluster", c.healthy().ClusterID, first.ClusterID)
	c.holdsSeed(c.Nodes()...)

	// Even with no node to ask, and its data gone, a retired host founds nothing.
	c.must(errors.Join(c.Bootstrap().Partition(), os.RemoveAll(c.Bootstrap().DataDir())))
	c.expect(c.Bootstrap().Run(c.ctx, c.Bootstrap().Command()), 0, "has been removed")
	c.expect(c.Bootstrap().Run(c.ctx, c.Bootstrap().Command("-o", "json")), 0, `"changed": false`)
	if _, err := os.Stat(c.Bootstrap().DataDir()); err == nil {
		t.Error("the retired bootstrap host made a data directory")
	}
}

func TestReinstalledBootstrapHostFoundsNoSecondCluster(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, Nodes: 1})
	c.exits(api.BootstrapName, 0)
	boot := c.Bootstrap()
	c.must(errors.Join(os.RemoveAll(boot.DataDir()), os.RemoveAll(filepath.Join(boot.Assets(), "state"))))
	c.expect(boot.Run(c.ctx, boot.Command()), 0, "has been removed")
	if _, err := os.Stat(boot.DataDir()); err == nil {
		t.Error("the bootstrap host made a data directory")
	}
}

// kubeadm's preflight fetches /version over HTTPS, which a bare gRPC port could not answer.
func TestClientPortAndGatewaySpeakHTTP(t *testing.T) {
	c := installed(t)
	cfg, err := c.ClientTLS()
	c.must(err)
	for _, h2 := range []bool{false, true} {
		client := http.Client{Transport: &http.Transport{DialContext: c.Client().Dial, TLSClientConfig: cfg.Clone(), ForceAttemptHTTP2: h2}}
		for _, base := range []string{"https://127.0.0.1:2378", "https://10.77.0.12:2379"} {
			for path, want := range map[string]string{"/version": `"etcdserver":"3.`, "/health": `"health":"true"`} {
				resp, err := client.Get(base + path)
				c.must(err)
				body, _ := io.ReadAll(resp.Body)
				if resp.Body.Close(); !strings.Contains(string(body), want) {
					t.Errorf("%s%s: %s", base, path, body)
				}
			}
		}
	}
	node := c.Host("cp-3")
	c.expect(node.Run(c.ctx, sandbox.Command{Args: []string{etcdctl, "endpoint", "health", "--cluster"}, Env: node.Env()}), 0, "10.77.0.11:2379 is healthy", "10.77.0.13:2379 is healthy")
}
