package mishaps

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

func TestFullQuotaIsCuredWithANodeDead(t *testing.T) {
	c := e2e.Installed(t, e2e.Quota(16*api.MiB))
	c.Must(c.Follower().Kill())
	c.Eventually(func() error {
		_, _ = c.EtcdOf().Put(c.Ctx, fmt.Sprintf("/live/%x", e2e.Noise(8)), string(e2e.Noise(api.MiB)))
		if status, _ := c.Status(c.Ctx); len(status.Alarms) == 0 {
			return errors.New("the quota is not full")
		}
		return nil
	})
	c.Expect(c.Apply(e2e.Quota(api.GiB)), 3, "pauses service", "--yes")
	c.Expect(c.Etcdpivot(c.Ctx, "defrag"), 3, "pauses service", "--yes")
	c.Follow("Quota full with a node dead", t.TempDir())
	c.Put("/afterwards")
}

func TestKubeAPIServerSurvivesARestoreFromBeforeItsFirstCompaction(t *testing.T) {
	t.Parallel()
	programs, real := t.TempDir(), os.Getenv("KUBE_BIN_DIR")
	wrapper := fmt.Sprintf("#!/bin/sh\nexec %q --etcd-compaction-interval=1s \"$@\"\n", filepath.Join(real, sandbox.APIServer))
	if err := errors.Join(
		os.WriteFile(filepath.Join(programs, sandbox.APIServer), []byte(wrapper), 0o700),
		os.Symlink(filepath.Join(real, sandbox.ControllerManager), filepath.Join(programs, sandbox.ControllerManager)),
	); err != nil {
		t.Fatal(err)
	}
	c := e2e.StartAnother(t, sandbox.Options{Nodes: 1, KubeBinDir: programs, Configure: e2e.FoundOnNode})
	c.Healthy()
	client := c.EtcdOf()
	compacts := func() {
		c.Eventually(func() error {
			if !c.Running(sandbox.APIServer) {
				t.Fatal("kube-apiserver has ended")
			}
			if resp, err := client.Get(c.Ctx, "compact_rev_key"); err != nil || len(resp.Kvs) == 0 || resp.Kvs[0].Version < 3 {
				return errors.Join(err, errors.New("kube-apiserver does not compact"))
			}
			return nil
		})
	}
	compacts()

	early := e2e.StartAnother(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: e2e.FoundOnNode})
	early.Healthy()
	c.Run("restore", "--from", early.Snapshot(), "--cluster", early.Healthy().ClusterID.String(), "--yes")
	compacts()
}

func TestRunbookForNewAddresses(t *testing.T) {
	c := e2e.Installed(t)
	c.Seed()
	// The first is moved while it runs, the second while it is off.
	c.Must(errors.Join(
		c.Host("cp-1").SetAddresses(netip.PrefixFrom(c.Address(21), 24)),
		c.Host("cp-2").Kill(), c.Host("cp-2").SetAddresses(netip.PrefixFrom(c.Address(22), 24)), c.Host("cp-2").Start(),
	))
	for _, name := range []string{"cp-1", "cp-2"} {
		c.LogSays(name, "is not among this machine's")
		c.Eventually(func() error {
			if result := c.On(name, "status"); !e2e.ContainsAll(result.Stdout, name+" is blocked", "is not among this machine's") {
				return fmt.Errorf("status on %s does not name the cause: %+v", name, result)
			}
			return nil
		})
	}
	c.Expect(c.Etcdpivot(c.Ctx, "recover", "--moved", "cp-1=10.77.0.22,cp-2=10.77.0.21", "--yes"), 3, "cp-2 answers there, not cp-1")
	c.Follow("New addresses", t.TempDir())
	c.Run("wait", "--for", "condition=UpToDate")
	c.HoldsSeed(c.Nodes()...)
}

func TestOnlyNodeIsRecoveredAtItsNewAddress(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: 1, ClientAs: "cp-1", Configure: e2e.FoundOnNode})
	c.Healthy()
	c.Seed()
	h := c.Host("cp-1")
	c.Must(errors.Join(h.Kill(), h.SetAddresses(netip.PrefixFrom(c.Address(21), 24)), h.Start()))
	c.LogSays(h.Name, "is not among this machine's")
	c.Expect(c.On(h.Name, "recover", "--moved", "cp-1=10.77.0.21", "--yes"), 0, "No write will be lost", "serves again")
	c.HoldsSeed(h)
	c.Put("/through the gateway")
}

func TestRestoreCountsItsFenceAgainstTheVotersAtItsCommit(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: e2e.FoundOnNode})
	before := c.Healthy()
	prompt, keyboard, err := os.Pipe()
	c.Must(err)
	defer prompt.Close()
	defer keyboard.Close()
	_, err = c.Client().Spawn(sandbox.Command{Name: "restore", Args: []string{e2e.Binary, "restore", "--from", c.Snapshot()}, Env: c.Client().Env(), Stdin: prompt})
	c.Must(err)
	c.LogSays("restore", "type the cluster's name")

	c.Expect(c.Apply(c.NodesNamed(1, 2, 3)), 0)
	c.Boot(2, 3)
	c.Healthy()
	c.Must(errors.Join(c.Host("cp-2").Freeze(), c.Host("cp-3").Freeze()))
	_, err = keyboard.WriteString("sandbox\n")
	c.Must(err)
	c.Exits("restore", 3)
	c.LogSays("restore", "cp-2, cp-3 cannot be reached, and could go on as a second cluster")
	c.Must(errors.Join(c.Host("cp-2").Heal(), c.Host("cp-3").Heal()))
	e2e.Equal(t, "cluster", c.Healthy().ClusterID, before.ClusterID)
}
