package cluster

import (
	"bytes"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/admintest"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const applied = "the config is at version 2"

// replace applies the running config with cp-4 in the place of cp-3.
func replace(c *admintest.Cluster, opts ApplyOptions) (*Applied, error) {
	cfg := c.State().Config
	cfg.Nodes = []api.Node{admintest.Node(1), admintest.Node(2), admintest.Node(4)}
	text, err := cfg.YAML()
	c.Must(err)
	opts.Config, err = ReadConfig(bytes.NewReader(text), "c.yaml", api.ForRunning, &warnings{})
	c.Must(err)
	return Apply(c.Context(), c.Admin(), opts)
}

func hasBundle(c *admintest.Cluster, host string) bool {
	_, err := bundle.OpenHost(string(c.Out.Host(host)))
	return err == nil
}

func TestApply(t *testing.T) {
	admintest.Run(t, "it enrols a node, and writes its bundle", func(c *admintest.Cluster) {
		result, err := replace(c, ApplyOptions{})
		c.Must(err)
		c.Did(applied)
		if !slices.Equal(result.Written, []bundle.Dir{c.Out.Host("cp-4")}) || !hasBundle(c, "cp-4") {
			c.Errorf("it wrote %v", result.Written)
		}
		c.Fails(WaitForRollout(c.Timeout(time.Second), c.Admin(), result), fail.Failed, "the cluster has the change", "timed out")
	})
	admintest.Run(t, "a dry run shows the diff and the steps", func(c *admintest.Cluster) {
		result, err := replace(c, ApplyOptions{DryRun: true})
		c.Must(err)
		c.Did()
		if !strings.Contains(result.Diff, "cp-4") || len(result.Steps) == 0 || hasBundle(c, "cp-4") {
			c.Errorf("the result is %+v, and the bundle exists: %t", result, hasBundle(c, "cp-4"))
		}
	})
	admintest.Run(t, "no node is enrolled that could get no bundle", func(c *admintest.Cluster) {
		c.Must(os.Remove(c.Out.Admin().Root().Key))
		_, err := replace(c, ApplyOptions{})
		c.Fails(err, fail.Invalid, "ca.key")
		c.Did()
	})
	admintest.Run(t, "no bundle is written for a refused node", func(c *admintest.Cluster) {
		c.Do(func(w *admintest.World) { w.Refusal = fail.Unsafe.Errorf("cp-2 is dead") })
		_, err := replace(c, ApplyOptions{})
		c.Fails(err, fail.Unsafe, "cp-2 is dead")
		if hasBundle(c, "cp-4") {
			c.Error("cp-4 has a bundle")
		}
	})
}

func TestApplyCutsAClientOffOnlyWithConsent(t *testing.T) {
	elsewhere := netip.MustParseAddr("192.0.2.7")
	client := func(name, issuer string, unusedFor time.Duration, connections ...netip.Addr) state.Client {
		c := state.Client{Connections: connections, Unrecorded: name == state.OwnClientName}
		c.Name, c.Key, c.Issuer, c.IssuerGeneration = name, name, issuer, 1
		c.NotAfter, c.LastUsed = time.Now().Add(time.Hour), time.Now().Add(-unusedFor)
		return c
	}
	clients := func() []state.Client {
		return []state.Client{
			client(state.OwnClientName, "cp-3", 0, admintest.Node(3).Address),
			client("through-gateway", "", 0, admintest.Node(3).Address),
			client("cilium", "cp-3", 0, elsewhere),
			client("weekly", "cp-3", 7*24*time.Hour),
			client("forgotten", "cp-3", 30*24*time.Hour),
			client("unrelated", "cp-1", 0, elsewhere),
		}
	}
	for release, former := range map[string]bool{"this release": false, "the previous release": true} {
		admintest.Run(t, "on an agent of "+release, func(c *admintest.Cluster) {
			c.Do(func(w *admintest.World) { w.Host("cp-2").Clients, w.Host("cp-2").Former = clients(), former })
			_, err := replace(c, ApplyOptions{})
			c.Fails(err, fail.Unsafe, "would cut off cilium (connected from 192.0.2.7), kube-apiserver (connected from 127.0.1.3), "+
				"through-gateway (connected from 127.0.1.3), weekly;")
			c.Said("Warning: ", "forgotten")
			c.Did()
			_, err = replace(c, ApplyOptions{Yes: true})
			c.Must(err)
			c.Did(applied)
		})
	}
	admintest.Run(t, "the connections of a dead node do not count", func(c *admintest.Cluster) {
		c.Do(func(w *admintest.World) { w.Host("cp-2").Clients, w.Host("cp-3").Off = clients()[:2], true })
		_, err := replace(c, ApplyOptions{})
		c.Must(err)
		c.Did(applied)
	})
	admintest.Run(t, "the cluster's own refusal comes first", func(c *admintest.Cluster) {
		c.Do(func(w *admintest.World) {
			w.Host("cp-2").Clients, w.Refusal = clients(), fail.Unsafe.Errorf("cp-1 is dead")
		})
		_, err := replace(c, ApplyOptions{})
		c.Fails(err, fail.Unsafe, "cp-1 is dead")
	})
}
