package e2e

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

func TestFullQuotaIsCuredWithANodeDead(t *testing.T) {
	c := installed(t, quota(16*api.MiB))
	c.must(c.follower().Kill())
	c.eventually(func() error {
		_, _ = c.etcd().Put(c.ctx, fmt.Sprintf("/live/%x", noise(8)), string(noise(api.MiB)))
		if status, _ := c.Status(c.ctx); len(status.Alarms) == 0 {
			return errors.New("the quota is not full")
		}
		return nil
	})
	c.expect(c.apply(quota(api.GiB)), 3, "pauses service", "--yes")
	c.expect(c.Etcdpivot(c.ctx, "defrag"), 3, "pauses service", "--yes")
	c.follow("Quota full with a node dead", t.TempDir())
	c.put("/afterwards")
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
	c := startAnother(t, sandbox.Options{Nodes: 1, KubeBinDir: programs, Configure: foundOnNode})
	c.healthy()
	client := c.etcd()
	compacts := func() {
		c.eventually(func() error {
			if !c.Running(sandbox.APIServer) {
				t.Fatal("kube-apiserver has ended")
			}
			if resp, err := client.Get(c.ctx, "compact_rev_key"); err != nil || len(resp.Kvs) == 0 || resp.Kvs[0].Version < 3 {
				return errors.Join(err, errors.New("kube-apiserver does not compact"))
			}
			return nil
		})
	}
	compacts()

	early := startAnother(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: foundOnNode})
	early.healthy()
	c.run("restore", "--from", early.snapshot(), "--cluster", early.healthy().ClusterID.String(), "--yes")
	compacts()
}

func TestRunbookForNewAddresses(t *testing.T) {
	c := installed(t)
	c.seed()
	// The first is moved while it runs, the second while it is off.
	c.must(errors.Join(
		c.Host("cp-1").SetAddresses(netip.PrefixFrom(c.Address(21), 24)),
		c.Host("cp-2").Kill(), c.Host("cp-2").SetAddresses(netip.PrefixFrom(c.Address(22), 24)), c.Host("cp-2").Start(),
	))
	for _, name := range []string{"cp-1", "cp-2"} {
		c.logSays(name, "is not among this machine's")
		c.eventually(func() error {
			if result := c.on(name, "status"); !containsAll(result.Stdout, name+" is blocked", "is not among this machine's") {
				return fmt.Errorf("status on %s does not name the cause: %+v", name, result)
			}
			return nil
		})
	}
	c.expect(c.Etcdpivot(c.ctx, "recover", "--moved", "cp-1=10.77.0.22,cp-2=10.77.0.21", "--yes"), 3, "cp-2 answers there, not cp-1")
	c.follow("New addresses", t.TempDir())
	c.run("wait", "--for", "condition=UpToDate")
	c.holdsSeed(c.Nodes()...)
}

func TestOnlyNodeIsRecoveredAtItsNewAddress(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, Nodes: 1, ClientAs: "cp-1", Configure: foundOnNode})
	c.healthy()
	c.seed()
	h := c.Host("cp-1")
	c.must(errors.Join(h.Kill(), h.SetAddresses(netip.PrefixFrom(c.Address(21), 24)), h.Start()))
	c.logSays(h.Name, "is not among this machine's")
	c.expect(c.on(h.Name, "recover", "--moved", "cp-1=10.77.0.21", "--yes"), 0, "No write will be lost", "serves again")
	c.holdsSeed(h)
	c.put("/through the gateway")
}

func TestRestoreCountsItsFenceAgainstTheVotersAtItsCommit(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: foundOnNode})
	before := c.healthy()
	prompt, keyboard, err := os.Pipe()
	c.must(err)
	defer prompt.Close()
	defer keyboard.Close()
	_, err = c.Client().Spawn(sandbox.Command{Name: "restore", Args: []string{binary, "restore", "--from", c.snapshot()}, Env: c.Client().Env(), Stdin: prompt})
	c.must(err)
	c.logSays("restore", "type the cluster's name")

	c.expect(c.apply(c.nodes(1, 2, 3)), 0)
	c.boot(2, 3)
	c.healthy()
	c.must(errors.Join(c.Host("cp-2").Freeze(), c.Host("cp-3").Freeze()))
	_, err = keyboard.WriteString("sandbox\n")
	c.must(err)
	c.exits("restore", 3)
	c.logSays("restore", "cp-2, cp-3 cannot be reached, and could go on as a second cluster")
	c.must(errors.Join(c.Host("cp-2").Heal(), c.Host("cp-3").Heal()))
	equal(t, "cluster", c.healthy().ClusterID, before.ClusterID)
}
