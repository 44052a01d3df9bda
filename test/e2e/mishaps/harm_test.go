package mishaps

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
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

func TestCallsThatWouldStopTheClusterAreRefused(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: e2e.FoundOnNode})
	before, h := c.Healthy(), c.Host("cp-1")
	id := before.Members[0].ID
	c.Expect(c.Ctl(h, "user", "add", "root:secret"), 0)
	c.Expect(c.Ctl(h, "role", "add", "root"), 0)
	c.Expect(c.Ctl(h, "user", "grant-role", "root", "root"), 0)
	for reason, args := range map[string][]string{
		"client certificates": {"auth", "enable"},
		"learner first":       {"member", "add", "cp-2", "--peer-urls=https://10.77.0.12:2380"},
		"address":             {"member", "update", id.String(), "--peer-urls=https://10.77.0.99:2380"},
		"promotes":            {"member", "promote", id.String()},
		"no majority":         {"member", "remove", id.String()},
		"downgrade":           {"downgrade", "enable", "3.6"},
	} {
		c.Expect(c.Ctl(h, args...), 1, "etcdpivot refuses", reason)
	}
	_, err := etcdserverpb.NewMaintenanceClient(c.EtcdOf(h).ActiveConnection()).Alarm(c.Ctx, &etcdserverpb.AlarmRequest{
		Action: etcdserverpb.AlarmRequest_ACTIVATE, MemberID: uint64(id), Alarm: etcdserverpb.AlarmType_CORRUPT,
	})
	if err == nil || !strings.Contains(err.Error(), "etcdpivot refuses") {
		t.Errorf("raising an alarm: %v", err)
	}
	c.Expect(c.Ctl(h, "defrag"), 0, "Finished defragmenting")
	c.Put("/afterwards")
	e2e.Equal(t, "member", c.Healthy().Members[0].ID, id)
}

func TestEtcdctlTakesTheHoldAndTheDrain(t *testing.T) {
	c := e2e.Installed(t)
	c.Unnoticed(func() {
		for range 3 {
			leader, to := c.Leader(), c.Follower()
			c.Expect(c.Ctl(leader, "move-leader", e2e.Member(c.Healthy(), to.Name).ID.String()), 0, "Leadership transferred")
			c.HistoryHas("hand leadership to " + to.Name)
			c.Until(to.Name+" leads", func(s api.Status) bool { return e2e.Member(s, to.Name).Leader })
		}

		leader := c.Leader()
		c.Expect(c.Ctl(leader, "defrag"), 0, "Finished defragmenting")
		c.HistoryHas("drain "+leader.Name, "defragment "+leader.Name)

		before, leader := c.Healthy(), c.Leader()
		c.Expect(c.Ctl(leader, "member", "remove", e2e.Member(before, leader.Name).ID.String()), 0, "removed from cluster")
		c.HistoryHas("drain "+leader.Name, "remove "+leader.Name)
		c.Rejoins(leader, before)
	})

	c.Must(c.Follower().Kill())
	status := c.Says("does not answer")
	leader, _ := status.Leader()
	c.Expect(c.Ctl(c.Host(leader.Name), "member", "remove", leader.ID.String()), 1, "etcdpivot refuses", "no majority")
	c.Expect(c.Ctl(c.Host(leader.Name), "defrag"), 1, "etcdpivot refuses", "does not answer")
}

func TestApplyKeepsTheImageThatItsFileLeavesOut(t *testing.T) {
	const image = "localhost/etcdpivot:older"
	c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: e2e.With(e2e.FoundOnNode, func(cfg *api.Cluster) { cfg.Image = image })})
	c.Healthy()
	c.Expect(c.Apply(func(cfg *api.Cluster) { cfg.Image, cfg.GatewayImage, cfg.Backup.Keep = "", "", 7 }), 0)
	if got := c.Run("config", "get"); !e2e.ContainsAll(got, "\nimage: "+image, "gatewayImage: "+image, "keep: 7") {
		t.Errorf("the config is now:\n%s", got)
	}
}

func TestApplyNamesTheClientsThatItCutsOff(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, ClientAs: "cp-1", Configure: e2e.FoundOnNode})
	c.Healthy()
	c.Put("/connects as the kube-apiserver of cp-1")
	c.Expect(c.On("cp-1", "certs", "issue", "--name", "cilium", "--out", t.TempDir()), 0)
	if result := c.Apply(c.NodesNamed(1, 2, 4), "--dry-run"); result.Err() != nil || result.Stderr != "" {
		t.Errorf("nothing depends on cp-3: %+v", result)
	}
	c.Expect(c.Apply(c.NodesNamed(2, 3, 4), "--dry-run"), 0, "kube-apiserver", "10.77.0.2", "cilium", "cut off")
	c.Expect(c.Apply(c.NodesNamed(2, 3, 4)), 3, "nothing was changed", "kube-apiserver", "--yes")
	c.Expect(c.Apply(c.NodesNamed(2, 3, 4), "--yes"), 0, "kube-apiserver", "cilium", "cut off")
}

func TestCommandsFollowNoOtherCluster(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: e2e.FoundOnNode})
	first, h := c.Healthy(), c.Host("cp-1")
	config, snapshot := c.Edited(func(cfg *api.Cluster) { cfg.Backup.Keep, cfg.ResourceVersion = 7, 0 }), c.Snapshot()
	// Another cluster with the same root and name takes the address.
	c.Destroy(h)
	c.Must(h.Start())
	second := c.Healthy()
	for _, args := range [][]string{
		{"status"}, {"wait", "--for", "Complete"}, {"apply", "--config", config}, {"restore", "--from", snapshot, "--yes"}, {"certs", "rotate"}, {"snapshot", "save"},
	} {
		c.Expect(c.Etcdpivot(c.Ctx, args...), 3, first.ClusterID.String(), second.ClusterID.String(), filepath.Join(c.Admin(), "state"))
	}
	e2e.Equal(t, "the other cluster's config", c.Healthy().ResourceVersion, second.ResourceVersion)
	c.Must(os.RemoveAll(filepath.Join(c.Admin(), "state")))
	c.Expect(c.Etcdpivot(c.Ctx, "status"), 0, second.ClusterID.String())
}

func TestClientsCannotTakeTheFileDescriptorsOfTheLog(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: 1, HoldAt: api.StageStartBootstrap, Configure: e2e.FoundOnNode})
	h := c.Host("cp-1")
	cmd := h.Command()
	cmd.Args = slices.Concat([]string{"sh", "-c", `ulimit -n 200; exec "$@"`, "sh"}, cmd.Args)
	_, err := h.Spawn(cmd)
	c.Must(err)
	c.Healthy()
	client := c.EtcdOf(h)
	_, err = client.Put(c.Ctx, "/connected", "")
	c.Must(err)

	for range 200 {
		conn, err := h.Dial(c.Ctx, "tcp", netip.AddrPortFrom(h.Address(), 2379).String())
		c.Must(err)
		t.Cleanup(func() { _ = conn.Close() })
	}
	// This is enough for the log to need a new file.
	for range 130 {
		_, err := client.Put(c.Ctx, "/large", string(e2e.Noise(api.MiB)))
		c.Must(err)
	}
	e2e.Equal(t, "the member has died", strings.Contains(c.Log(h.Name), "The member has died"), false)
}
