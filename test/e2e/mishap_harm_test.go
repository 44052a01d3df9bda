package e2e

import (
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

// ctl runs stock etcdctl against one host's client port.
func (c *cluster) ctl(h *sandbox.Host, args ...string) sandbox.Result {
	return h.Run(c.ctx, sandbox.Command{Args: append([]string{etcdctl, "--command-timeout=1m", "--dial-timeout=1m"}, args...), Env: h.Env()})
}

func TestCallsThatWouldStopTheClusterAreRefused(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: foundOnNode})
	before, h := c.healthy(), c.Host("cp-1")
	id := before.Members[0].ID
	c.expect(c.ctl(h, "user", "add", "root:secret"), 0)
	c.expect(c.ctl(h, "role", "add", "root"), 0)
	c.expect(c.ctl(h, "user", "grant-role", "root", "root"), 0)
	for reason, args := range map[string][]string{
		"client certificates": {"auth", "enable"},
		"learner first":       {"member", "add", "cp-2", "--peer-urls=https://10.77.0.12:2380"},
		"address":             {"member", "update", id.String(), "--peer-urls=https://10.77.0.99:2380"},
		"promotes":            {"member", "promote", id.String()},
		"no majority":         {"member", "remove", id.String()},
		"downgrade":           {"downgrade", "enable", "3.6"},
	} {
		c.expect(c.ctl(h, args...), 1, "etcdpivot refuses", reason)
	}
	_, err := etcdserverpb.NewMaintenanceClient(c.etcd(h).ActiveConnection()).Alarm(c.ctx, &etcdserverpb.AlarmRequest{
		Action: etcdserverpb.AlarmRequest_ACTIVATE, MemberID: uint64(id), Alarm: etcdserverpb.AlarmType_CORRUPT,
	})
	if err == nil || !strings.Contains(err.Error(), "etcdpivot refuses") {
		t.Errorf("raising an alarm: %v", err)
	}
	c.expect(c.ctl(h, "defrag"), 0, "Finished defragmenting")
	c.put("/afterwards")
	equal(t, "member", c.healthy().Members[0].ID, id)
}

func TestEtcdctlTakesTheHoldAndTheDrain(t *testing.T) {
	c := installed(t)
	c.unnoticed(func() {
		for range 3 {
			leader, to := c.leader(), c.follower()
			c.expect(c.ctl(leader, "move-leader", member(c.healthy(), to.Name).ID.String()), 0, "Leadership transferred")
			c.historyHas("hand leadership to " + to.Name)
			c.until(to.Name+" leads", func(s api.Status) bool { return member(s, to.Name).Leader })
		}

		leader := c.leader()
		c.expect(c.ctl(leader, "defrag"), 0, "Finished defragmenting")
		c.historyHas("drain "+leader.Name, "defragment "+leader.Name)

		before, leader := c.healthy(), c.leader()
		c.expect(c.ctl(leader, "member", "remove", member(before, leader.Name).ID.String()), 0, "removed from cluster")
		c.historyHas("drain "+leader.Name, "remove "+leader.Name)
		c.rejoins(leader, before)
	})

	c.must(c.follower().Kill())
	status := c.says("does not answer")
	leader, _ := status.Leader()
	c.expect(c.ctl(c.Host(leader.Name), "member", "remove", leader.ID.String()), 1, "etcdpivot refuses", "no majority")
	c.expect(c.ctl(c.Host(leader.Name), "defrag"), 1, "etcdpivot refuses", "does not answer")
}

func TestApplyKeepsTheImageThatItsFileLeavesOut(t *testing.T) {
	const image = "localhost/etcdpivot:older"
	c := start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: with(foundOnNode, func(cfg *api.Cluster) { cfg.Image = image })})
	c.healthy()
	c.expect(c.apply(func(cfg *api.Cluster) { cfg.Image, cfg.GatewayImage, cfg.Backup.Keep = "", "", 7 }), 0)
	if got := c.run("config", "get"); !containsAll(got, "\nimage: "+image, "gatewayImage: "+image, "keep: 7") {
		t.Errorf("the config is now:\n%s", got)
	}
}

func TestApplyNamesTheClientsThatItCutsOff(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, ClientAs: "cp-1", Configure: foundOnNode})
	c.healthy()
	c.put("/connects as the kube-apiserver of cp-1")
	c.expect(c.on("cp-1", "certs", "issue", "--name", "cilium", "--out", t.TempDir()), 0)
	if result := c.apply(c.nodes(1, 2, 4), "--dry-run"); result.Err() != nil || result.Stderr != "" {
		t.Errorf("nothing depends on cp-3: %+v", result)
	}
	c.expect(c.apply(c.nodes(2, 3, 4), "--dry-run"), 0, "kube-apiserver", "10.77.0.2", "cilium", "cut off")
	c.expect(c.apply(c.nodes(2, 3, 4)), 3, "nothing was changed", "kube-apiserver", "--yes")
	c.expect(c.apply(c.nodes(2, 3, 4), "--yes"), 0, "kube-apiserver", "cilium", "cut off")
}

func TestCommandsFollowNoOtherCluster(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: foundOnNode})
	first, h := c.healthy(), c.Host("cp-1")
	config, snapshot := c.edited(func(cfg *api.Cluster) { cfg.Backup.Keep, cfg.ResourceVersion = 7, 0 }), c.snapshot()
	// Another cluster with the same root and name takes the address.
	c.destroy(h)
	c.must(h.Start())
	second := c.healthy()
	for _, args := range [][]string{
		{"status"}, {"wait", "--for", "Complete"}, {"apply", "--config", config}, {"restore", "--from", snapshot, "--yes"}, {"certs", "rotate"}, {"snapshot", "save"},
	} {
		c.expect(c.Etcdpivot(c.ctx, args...), 3, first.ClusterID.String(), second.ClusterID.String(), filepath.Join(c.Admin(), "state"))
	}
	equal(t, "the other cluster's config", c.healthy().ResourceVersion, second.ResourceVersion)
	c.must(os.RemoveAll(filepath.Join(c.Admin(), "state")))
	c.expect(c.Etcdpivot(c.ctx, "status"), 0, second.ClusterID.String())
}

func TestClientsCannotTakeTheFileDescriptorsOfTheLog(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, Nodes: 1, HoldAt: api.StageStartBootstrap, Configure: foundOnNode})
	h := c.Host("cp-1")
	cmd := h.Command()
	cmd.Args = slices.Concat([]string{"sh", "-c", `ulimit -n 200; exec "$@"`, "sh"}, cmd.Args)
	_, err := h.Spawn(cmd)
	c.must(err)
	c.healthy()
	client := c.etcd(h)
	_, err = client.Put(c.ctx, "/connected", "")
	c.must(err)

	for range 200 {
		conn, err := h.Dial(c.ctx, "tcp", netip.AddrPortFrom(h.Address(), 2379).String())
		c.must(err)
		t.Cleanup(func() { _ = conn.Close() })
	}
	// This is enough for the log to need a new file.
	for range 130 {
		_, err := client.Put(c.ctx, "/large", string(noise(api.MiB)))
		c.must(err)
	}
	equal(t, "the member has died", strings.Contains(c.Log(h.Name), "The member has died"), false)
}
