package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

// seeded is enough keys for a joiner to need a snapshot, which is when joins go wrong.
const seeded = 300

func (c *cluster) etcd(hosts ...*sandbox.Host) *clientv3.Client {
	c.t.Helper()
	var endpoints []string
	for _, h := range hosts {
		endpoints = append(endpoints, api.URL(h.Address(), 2379))
	}
	client, err := c.Etcd(endpoints...)
	c.must(err)
	c.t.Cleanup(func() { _ = client.Close() })
	return client
}

func (c *cluster) seed() {
	c.t.Helper()
	client := c.etcd()
	for i := range seeded {
		// Some tests have a crash armed by now.
		c.eventually(func() error {
			_, err := client.Put(c.ctx, fmt.Sprintf("/seed/%03d", i), "kept")
			return err
		})
	}
}

// holdsSeed reads each host's own copy.
func (c *cluster) holdsSeed(hosts ...*sandbox.Host) {
	c.t.Helper()
	for _, h := range hosts {
		resp, err := c.etcd(h).Get(c.ctx, "/seed/", clientv3.WithPrefix(), clientv3.WithCountOnly())
		c.must(err)
		equal(c.t, "seeded keys on "+h.Name, resp.Count, seeded)
	}
}

// hasMembers asks stock etcdctl, through the gateway, for exactly these voters.
func (c *cluster) hasMembers(want ...string) {
	c.t.Helper()
	result := c.Client().Run(c.ctx, sandbox.Command{Args: []string{etcdctl, "member", "list", "--command-timeout=1m", "--dial-timeout=1m", "-w", "json"}, Env: c.Client().Env()})
	c.must(result.Err())
	var list struct {
		Members []struct {
			Name      string
			IsLearner bool
		}
	}
	c.must(json.Unmarshal([]byte(result.Stdout), &list))
	var got []string
	for _, m := range list.Members {
		if m.IsLearner {
			m.Name += " (learner)"
		}
		got = append(got, m.Name)
	}
	equal(c.t, "etcd's members", slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want)))
}

func (c *cluster) hasOnlyItsNodes() {
	c.t.Helper()
	var names []string
	for _, h := range c.Nodes() {
		names = append(names, h.Name)
	}
	c.hasMembers(names...)
}

// underLoad runs disrupt while a load runs, with writes before and after it.
func (c *cluster) underLoad(disrupt func()) sandbox.LoadReport {
	c.t.Helper()
	load, err := c.StartLoad(c.ctx)
	c.must(err)
	c.must(load.AwaitWrites(c.ctx, seeded))
	disrupt()
	c.must(load.AwaitWrites(c.ctx, 100))
	report, err := load.Stop(c.ctx)
	c.must(err)
	return report
}

// unnoticed fails if a load notices anything of disrupt.
func (c *cluster) unnoticed(disrupt func()) sandbox.LoadReport {
	c.t.Helper()
	report := c.underLoad(disrupt)
	c.must(report.Err())
	return report
}

// setAside returns the reasons kept beside the data that a host has set aside.
func (c *cluster) setAside(h *sandbox.Host) (reasons []string) {
	c.t.Helper()
	files, _ := filepath.Glob(filepath.Join(h.DataDir(), "set-aside", "*", "reason.txt"))
	for _, file := range files {
		reason, err := os.ReadFile(file)
		c.must(err)
		_, err = os.Stat(filepath.Join(filepath.Dir(file), "member", "snap", "db"))
		c.must(err)
		reasons = append(reasons, string(reason))
	}
	return reasons
}

func (c *cluster) hasSetAside(h *sandbox.Host, words ...string) {
	c.t.Helper()
	if reasons := c.setAside(h); len(reasons) != 1 || !containsAll(reasons[0], words...) {
		c.t.Errorf("%s should have set its data aside once, saying %q; it has %q", h.Name, words, reasons)
	}
}

// rejoins waits until the host serves as a new member of the same cluster as before.
func (c *cluster) rejoins(h *sandbox.Host, before api.Status) {
	c.t.Helper()
	c.awaitNewMember(h, before)
	equal(c.t, "cluster", c.healthy().ClusterID, before.ClusterID)
}

func (c *cluster) awaitNewMember(h *sandbox.Host, before api.Status) {
	c.t.Helper()
	c.until(h.Name+" has a new member", func(s api.Status) bool { return hasNewMember(s, h, before) })
}

func hasNewMember(s api.Status, h *sandbox.Host, before api.Status) bool {
	return member(s, h.Name).Serving && member(s, h.Name).ID != member(before, h.Name).ID
}
