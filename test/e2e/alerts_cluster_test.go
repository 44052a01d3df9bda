//go:build alerts

package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

var clusterIncidents = []incident{
	{name: "two nodes are off", alerts: []string{"EtcdpivotNoQuorum"}, stage: switchedOff("cp-2", "cp-3")},
	{name: "one node is off", alerts: []string{"EtcdpivotDegraded", "EtcdpivotAgentDown"}, stage: switchedOff("cp-3")},
	{
		name: "the nodes do not come", alerts: []string{"EtcdpivotInstallStuck", "EtcdpivotBackupNeverTaken"}, unfinished: true,
		stage: func(c *cluster) (fault, cure func()) {
			return func() { c.must(c.Host("cp-1").Start()) }, func() { c.must(c.Resume(c.ctx)) }
		},
	},
	{
		name: "the kubeconfig is gone", alerts: []string{"EtcdpivotNotPublished"}, nodes: 1, kube: true,
		stage: func(c *cluster) (fault, cure func()) {
			file := c.Config().Publish.Kubeconfig
			return func() { c.must(os.Remove(file)) }, func() { c.must(c.WriteKubeconfig(file)) }
		},
	},
	{
		name: "a joining node cannot write its record", alerts: []string{"EtcdpivotStepsFailing"}, unfinished: true,
		// The leader retries every 8 s, and the rule's range has to hold four attempts.
		scale: gentleScale,
		stage: func(c *cluster) (fault, cure func()) {
			h := c.Host("cp-3")
			dir := filepath.Join(h.Assets(), "state")
			fault = func() {
				c.must(h.Start())
				c.logSays(h.Name, "Host phase")
				c.inDir(dir, `mkdir -p "$0"; mount --bind "$0" "$0"; mount -o remount,bind,ro "$0"`)
				c.must(c.Resume(c.ctx))
			}
			return fault, func() { c.inDir(dir, `mount -o remount,bind,rw "$0"`) }
		},
	},
	{
		name: "a new image does not start", alerts: []string{"EtcdpivotRolloutRolledBack"},
		configure: []func(*api.Cluster){func(cfg *api.Cluster) {
			cfg.Paths.Manifests, cfg.RolloutTimeout = filepath.Join(filepath.Dir(cfg.Backup.Store), "manifests"), api.Duration(2*time.Second)
		}},
		stage: func(c *cluster) (fault, cure func()) {
			// There is no kubelet, so the pod of the new image never starts.
			for _, h := range c.Nodes() {
				c.startAsPod(h)
			}
			return func() { c.expect(c.apply(func(cfg *api.Cluster) { cfg.Image = "localhost/etcdpivot:missing" }), 0) },
				func() { c.expect(c.apply(func(cfg *api.Cluster) { cfg.Backup.Keep = 7 }), 0) }
		},
	},
	{
		name: "a cordon holds up a rollout", alerts: []string{"EtcdpivotCordonHeld", "EtcdpivotRolloutStuck"},
		stage: func(c *cluster) (fault, cure func()) {
			fault = func() {
				c.run("cordon", "cp-2", "--timeout", "1m")
				c.expect(c.apply(quota(api.GiB)), 0)
			}
			return fault, func() { c.run("uncordon", "cp-2") }
		},
	},
	{
		name: "an ejection is left unfinished", alerts: []string{"EtcdpivotRolloutStuck"},
		stage: func(c *cluster) (fault, cure func()) {
			return func() { c.run("eject", "--yes") }, func() { c.run("eject", "--cancel") }
		},
	},
	{
		name: "a place is vacant", alerts: []string{"EtcdpivotDegraded", "EtcdpivotRolloutStuck"}, configure: []func(*api.Cluster){withReplicas},
		stage: func(c *cluster) (fault, cure func()) {
			return func() { c.retire("cp-3") }, c.addMachine
		},
	},
	{
		name: "no node makes room for the standby", alerts: []string{"EtcdpivotStandbyWaiting"}, configure: []func(*api.Cluster){withReplicas},
		stage: func(c *cluster) (fault, cure func()) {
			return c.addMachine, func() { c.retire("cp-3") }
		},
	},
}

func switchedOff(names ...string) func(*cluster) (fault, cure func()) {
	return func(c *cluster) (fault, cure func()) {
		each := func(do func(*sandbox.Host) error) func() {
			return func() {
				for _, name := range names {
					c.must(do(c.Host(name)))
				}
			}
		}
		return each((*sandbox.Host).Kill), each(func(h *sandbox.Host) error { return h.Start() })
	}
}

// startAsPod starts a node with the flags of its static pod, so that it takes part in the rollout of an image.
func (c *cluster) startAsPod(h *sandbox.Host) {
	c.t.Helper()
	manifest, err := os.ReadFile(filepath.Join(h.Assets(), "manifests", "etcdpivot.yaml"))
	c.must(err)
	flags := regexp.MustCompile(`--pod, (\w+), --pod-revision, "(\w+)"`).FindStringSubmatch(string(manifest))
	if flags == nil {
		c.t.Fatalf("the manifest names no pod:\n%s", manifest)
	}
	c.must(h.Start("--pod", flags[1], "--pod-revision", flags[2]))
}

func (c *cluster) addMachine() {
	c.t.Helper()
	token, _ := c.token()
	h := c.machine(1)
	c.must(errors.Join(c.join(h, token).Err(), h.Start()))
}

// retire has a node leave, and switches its machine off.
func (c *cluster) retire(name string) {
	c.t.Helper()
	c.expect(c.on(name, "leave"), 0)
	c.must(c.Host(name).Kill())
}
