package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

// Seeded is enough keys for a joiner to need a snapshot, which is when joins go wrong.
const Seeded = 300

func (c *Cluster) EtcdOf(hosts ...*sandbox.Host) *clientv3.Client {
	c.T.Helper()
	var endpoints []string
	for _, h := range hosts {
		endpoints = append(endpoints, api.URL(h.Address(), 2379))
	}
	client, err := c.Etcd(endpoints...)
	c.Must(err)
	c.T.Cleanup(func() { _ = client.Close() })
	return client
}

func (c *Cluster) Seed() {
	c.T.Helper()
	client := c.EtcdOf()
	for i := range Seeded {
		// Some tests have a crash armed by now.
		c.Eventually(func() error {
			_, err := client.Put(c.Ctx, fmt.Sprintf("/seed/%03d", i), "kept")
			return err
		})
	}
}

// HoldsSeed reads each host's own copy.
func (c *Cluster) HoldsSeed(hosts ...*sandbox.Host) {
	c.T.Helper()
	for _, h := range hosts {
		resp, err := c.EtcdOf(h).Get(c.Ctx, "/seed/", clientv3.WithPrefix(), clientv3.WithCountOnly())
		c.Must(err)
		Equal(c.T, "seeded keys on "+h.Name, resp.Count, Seeded)
	}
}

// HasMembers asks stock etcdctl, through the gateway, for exactly these voters.
func (c *Cluster) HasMembers(want ...string) {
	c.T.Helper()
	result := c.Client().Run(c.Ctx, sandbox.Command{Args: []string{Etcdctl, "member", "list", "--command-timeout=1m", "--dial-timeout=1m", "-w", "json"}, Env: c.Client().Env()})
	c.Must(result.Err())
	var list struct {
		Members []struct {
			Name      string
			IsLearner bool
		}
	}
	c.Must(json.Unmarshal([]byte(result.Stdout), &list))
	var got []string
	for _, m := range list.Members {
		if m.IsLearner {
			m.Name += " (learner)"
		}
		got = append(got, m.Name)
	}
	Equal(c.T, "etcd's members", slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want)))
}

func (c *Cluster) HasOnlyItsNodes() {
	c.T.Helper()
	var names []string
	for _, h := range c.Nodes() {
		names = append(names, h.Name)
	}
	c.HasMembers(names...)
}

// UnderLoad runs disrupt while a load runs, with writes before and after it.
func (c *Cluster) UnderLoad(disrupt func()) sandbox.LoadReport {
	c.T.Helper()
	load, err := c.StartLoad(c.Ctx)
	c.Must(err)
	c.Must(load.AwaitWrites(c.Ctx, Seeded))
	disrupt()
	c.Must(load.AwaitWrites(c.Ctx, 100))
	report, err := load.Stop(c.Ctx)
	c.Must(err)
	return report
}

// Unnoticed fails if a load notices anything of disrupt.
func (c *Cluster) Unnoticed(disrupt func()) sandbox.LoadReport {
	c.T.Helper()
	report := c.UnderLoad(disrupt)
	c.Must(report.Err())
	return report
}

// SetAside returns the reasons kept beside the data that a host has set aside.
func (c *Cluster) SetAside(h *sandbox.Host) (reasons []string) {
	c.T.Helper()
	files, _ := filepath.Glob(filepath.Join(h.DataDir(), "set-aside", "*", "reason.txt"))
	for _, file := range files {
		reason, err := os.ReadFile(file)
		c.Must(err)
		_, err = os.Stat(filepath.Join(filepath.Dir(file), "member", "snap", "db"))
		c.Must(err)
		reasons = append(reasons, string(reason))
	}
	return reasons
}

func (c *Cluster) HasSetAside(h *sandbox.Host, words ...string) {
	c.T.Helper()
	if reasons := c.SetAside(h); len(reasons) != 1 || !ContainsAll(reasons[0], words...) {
		c.T.Errorf("%s should have set its data aside once, saying %q; it has %q", h.Name, words, reasons)
	}
}

// Rejoins waits until the host serves as a new member of the same cluster as before.
func (c *Cluster) Rejoins(h *sandbox.Host, before api.Status) {
	c.T.Helper()
	c.AwaitNewMember(h, before)
	Equal(c.T, "cluster", c.Healthy().ClusterID, before.ClusterID)
}

func (c *Cluster) AwaitNewMember(h *sandbox.Host, before api.Status) {
	c.T.Helper()
	c.Until(h.Name+" has a new member", func(s api.Status) bool { return HasNewMember(s, h, before) })
}

func HasNewMember(s api.Status, h *sandbox.Host, before api.Status) bool {
	return Member(s, h.Name).Serving && Member(s, h.Name).ID != Member(before, h.Name).ID
}

// TakesWrite reports whether the host acknowledges a write from a client on the host itself within that time.
func (c *Cluster) TakesWrite(h *sandbox.Host, within time.Duration) bool {
	ctx, cancel := context.WithTimeout(c.Ctx, within)
	defer cancel()
	pki := h.Assets() + "/pki/"
	return h.Run(ctx, sandbox.Command{Args: []string{
		Etcdctl, "put", "/apart", "written", "--dial-timeout=2m", "--command-timeout=2m", "--endpoints", api.URL(h.Address(), 2379),
		"--cacert", pki + "ca.crt", "--cert", pki + "apiserver-client.crt", "--key", pki + "apiserver-client.key",
	}}).ExitCode == 0
}

func (c *Cluster) Put(key string) (revision int64) {
	c.T.Helper()
	resp, err := c.EtcdOf().Put(c.Ctx, key, "written")
	c.Must(err)
	return resp.Header.Revision
}

func (c *Cluster) Has(h *sandbox.Host, key string) bool {
	c.T.Helper()
	resp, err := c.EtcdOf(h).Get(c.Ctx, key)
	c.Must(err)
	return len(resp.Kvs) > 0
}
