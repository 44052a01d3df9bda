//go:build heavy

package alerts

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

var clusterIncidents = []incident{
	{name: "two nodes are off", alerts: []string{"EtcdpivotNoQuorum"}, stage: switchedOff("cp-2", "cp-3")},
	{name: "one node is off", alerts: []string{"EtcdpivotDegraded", "EtcdpivotAgentDown"}, stage: switchedOff("cp-3")},
	{
		name: "the nodes do not come", alerts: []string{"EtcdpivotInstallStuck", "EtcdpivotBackupNeverTaken"}, unfinished: true,
		stage: func(c *e2e.Cluster) (fault, cure func()) {
			return func() { c.Must(c.Host("cp-1").Start()) }, func() { c.Must(c.Resume(c.Ctx)) }
		},
	},
	{
		name: "the kubeconfig is gone", alerts: []string{"EtcdpivotNotPublished"}, nodes: 1, kube: true,
		stage: func(c *e2e.Cluster) (fault, cure func()) {
			file := c.Config().Publish.Kubeconfig
			return func() { c.Must(os.Remove(file)) }, func() { c.Must(c.WriteKubeconfig(file)) }
		},
	},
	{
		name: "a joining node cannot write its record", alerts: []string{"EtcdpivotStepsFailing"}, unfinished: true,
		// The leader retries every 8 s, and the rule's range has to hold four attempts.
		scale: gentleScale,
		stage: func(c *e2e.Cluster) (fault, cure func()) {
			h := c.Host("cp-3")
			dir := filepath.Join(h.Assets(), "state")
			fault = func() {
				c.Must(h.Start())
				c.LogSays(h.Name, "Host phase")
				c.InDir(dir, `mkdir -p "$0"; mount --bind "$0" "$0"; mount -o remount,bind,ro "$0"`)
				c.Must(c.Resume(c.Ctx))
			}
			return fault, func() { c.InDir(dir, `mount -o remount,bind,rw "$0"`) }
		},
	},
	{
		name: "a new image does not start", alerts: []string{"EtcdpivotRolloutRolledBack"},
		configure: []func(*api.Cluster){func(cfg *api.Cluster) {
			cfg.Paths.Manifests, cfg.RolloutTimeout = filepath.Join(filepath.Dir(cfg.Backup.Store), "manifests"), api.Duration(2*time.Second)
		}},
		stage: func(c *e2e.Cluster) (fault, cure func()) {
			// There is no kubelet, so the pod of the new image never starts.
			for _, h := range c.Nodes() {
				startAsPod(c, h)
			}
			return func() { c.Expect(c.Apply(func(cfg *api.Cluster) { cfg.Image = "localhost/etcdpivot:missing" }), 0) },
				func() { c.Expect(c.Apply(func(cfg *api.Cluster) { cfg.Backup.Keep = 7 }), 0) }
		},
	},
	{
		name: "a cordon holds up a rollout", alerts: []string{"EtcdpivotCordonHeld", "EtcdpivotRolloutStuck"},
		stage: func(c *e2e.Cluster) (fault, cure func()) {
			fault = func() {
				c.Run("cordon", "cp-2", "--timeout", "1m")
				c.Expect(c.Apply(e2e.Quota(api.GiB)), 0)
			}
			return fault, func() { c.Run("uncordon", "cp-2") }
		},
	},
	{
		name: "an ejection is left unfinished", alerts: []string{"EtcdpivotRolloutStuck"},
		stage: func(c *e2e.Cluster) (fault, cure func()) {
			return func() { c.Run("eject", "--yes") }, func() { c.Run("eject", "--cancel") }
		},
	},
	{
		name: "a place is vacant", alerts: []string{"EtcdpivotDegraded", "EtcdpivotRolloutStuck"}, configure: []func(*api.Cluster){e2e.WithReplicas},
		stage: func(c *e2e.Cluster) (fault, cure func()) {
			return func() { retire(c, "cp-3") }, func() { addMachine(c) }
		},
	},
	{
		name: "no node makes room for the standby", alerts: []string{"EtcdpivotStandbyWaiting"}, configure: []func(*api.Cluster){e2e.WithReplicas},
		stage: func(c *e2e.Cluster) (fault, cure func()) {
			return func() { addMachine(c) }, func() { retire(c, "cp-3") }
		},
	},
}

func switchedOff(names ...string) func(*e2e.Cluster) (fault, cure func()) {
	return func(c *e2e.Cluster) (fault, cure func()) {
		each := func(do func(*sandbox.Host) error) func() {
			return func() {
				for _, name := range names {
					c.Must(do(c.Host(name)))
				}
			}
		}
		return each((*sandbox.Host).Kill), each(func(h *sandbox.Host) error { return h.Start() })
	}
}

// startAsPod starts a node with the flags of its static pod, so that it takes part in the rollout of an image.
func startAsPod(c *e2e.Cluster, h *sandbox.Host) {
	c.T.Helper()
	manifest, err := os.ReadFile(filepath.Join(h.Assets(), "manifests", "etcdpivot.yaml"))
	c.Must(err)
	flags := regexp.MustCompile(`--pod, (\w+), --pod-revision, "(\w+)"`).FindStringSubmatch(string(manifest))
	if flags == nil {
		c.T.Fatalf("the manifest names no pod:\n%s", manifest)
	}
	c.Must(h.Start("--pod", flags[1], "--pod-revision", flags[2]))
}

func addMachine(c *e2e.Cluster) {
	c.T.Helper()
	token, _ := c.Token()
	h := c.Machine(1)
	c.Must(errors.Join(c.Join(h, token).Err(), h.Start()))
}

// retire has a node leave, and switches its machine off.
func retire(c *e2e.Cluster, name string) {
	c.T.Helper()
	c.Expect(c.On(name, "leave"), 0)
	c.Must(c.Host(name).Kill())
}
