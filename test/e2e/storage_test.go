package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

func TestFreshMountAndSeparateLog(t *testing.T) {
	wal := t.TempDir()
	c := start(t, sandbox.Options{NoKube: true, HoldAt: api.StageStartBootstrap, Configure: with(foundOnNode, func(cfg *api.Cluster) { cfg.Nodes[1].Storage.WALDir = wal })})
	for _, dir := range []string{c.Host("cp-1").DataDir(), c.Host("cp-2").DataDir(), wal} {
		c.must(os.MkdirAll(filepath.Join(dir, "lost+found"), 0o700))
	}
	c.must(c.Resume(c.ctx))
	before := c.healthy()
	c.seed()
	if segments, _ := filepath.Glob(filepath.Join(wal, "wal", "*.wal")); len(segments) == 0 {
		t.Error("cp-2 keeps no log in its walDir")
	}
	c.must(errors.Join(c.Host("cp-2").Kill(), c.Host("cp-2").Start()))
	c.holdsSeed(c.Nodes()...)
	equal(t, "member", member(c.healthy(), "cp-2").ID, member(before, "cp-2").ID)
}

func TestDataOfAnEarlierInstallIsKeptUntilTold(t *testing.T) {
	earlier := start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: foundOnNode})
	old := earlier.healthy().ClusterID.String()
	earlier.stop(earlier.Host("cp-1"))

	c := startAnother(t, sandbox.Options{NoKube: true, HoldAt: api.StageScaleUp, Configure: foundOnNode})
	h := c.Host("cp-2")
	c.must(os.CopyFS(h.DataDir(), os.DirFS(earlier.Host("cp-1").DataDir())))
	c.expect(c.on("cp-2", "doctor", "--data-dir", h.DataDir()), 1, "holds data of cluster "+old)
	c.must(c.Resume(c.ctx))
	c.says("holds data of cluster "+old, "not sandbox ("+c.reach(api.StageScaleUp).ClusterID.String()+")", "etcdpivot set-aside "+old)
	c.answers(h, "/livez", http.StatusOK)
	c.answers(h, "/readyz", http.StatusServiceUnavailable, old)

	c.expect(c.on("cp-2", "set-aside", "abc"), 3, "nothing was changed")
	equal(t, "data set aside", c.setAside(h), nil)
	c.expect(c.on("cp-2", "set-aside", old, "-o", "json"), 0, `"changed": true`)
	c.healthy()
	c.hasSetAside(h, old)
}

func TestRemovedMemberRestartsOnItsOldData(t *testing.T) {
	c := installed(t)
	c.seed()
	h := c.follower()
	old := member(c.healthy(), h.Name).ID
	c.must(h.Kill())
	c.eventually(func() error {
		_, err := c.etcd(c.leader()).MemberRemove(c.ctx, uint64(old))
		return err
	})
	c.must(h.Start())
	if member(c.healthy(), h.Name).ID == old {
		t.Error("it runs under the ID that was removed")
	}
	c.hasSetAside(h, "has been removed")
	c.holdsSeed(h)
}

func TestReinstalledNodeReplacesItsMember(t *testing.T) {
	t.Parallel()
	for name, lost := range map[string]func(*sandbox.Host) []string{
		"new disk":    func(h *sandbox.Host) []string { return []string{h.DataDir()} },
		"new machine": func(h *sandbox.Host) []string { return []string{h.DataDir(), filepath.Join(h.Assets(), "state")} },
	} {
		t.Run(name, func(t *testing.T) {
			c := installed(t)
			c.seed()
			// It is the founder, which must not found again.
			h, before := c.Host("cp-1"), c.healthy()
			c.must(h.Kill())
			for _, dir := range lost(h) {
				c.must(os.RemoveAll(dir))
			}
			c.must(h.Start())
			c.rejoins(h, before)
			c.holdsSeed(h)
			c.historyHas("remove cp-1, whose data is gone", "add cp-1 as a learner", "promote cp-1")
		})
	}
}

func TestSecondMachineWithTheSameBundleDisplacesNobody(t *testing.T) {
	c := installed(t, withOneAddress)
	before := member(c.healthy(), "cp-2")
	twin, err := c.AddHost("twin", c.Address(50))
	c.must(err)
	c.must(errors.Join(os.CopyFS(twin.Assets(), os.DirFS(c.Host("cp-2").Assets())), os.RemoveAll(filepath.Join(twin.Assets(), "state"))))
	c.unnoticed(func() {
		c.must(twin.Start())
		// Any agent may be the one that answers a status, so each must know.
		admin := c.httpsClient(tlsConfig(t, filepath.Join(c.Admin(), "pki", "client.crt"), filepath.Join(c.Admin(), "pki", "client.key")))
		for _, h := range c.Nodes() {
			c.eventually(func() error {
				resp, err := admin.Post(api.URL(h.Address(), 2382)+"/v1/status", "", nil)
				if err != nil {
					return err
				}
				defer resp.Body.Close()
				if status, _ := io.ReadAll(resp.Body); !containsAll(string(status), "10.77.0.50 also runs with the bundle of cp-2") {
					return fmt.Errorf("%s says %s", h.Name, status)
				}
				return nil
			})
		}
	})
	after := member(c.says("cp-2"), "cp-2")
	equal(t, "cp-2", []string{after.ID.String(), after.Address.String()}, []string{before.ID.String(), before.Address.String()})
}

func damage(t *testing.T, h *sandbox.Host, pattern string, from int64) {
	t.Helper()
	files, _ := filepath.Glob(filepath.Join(h.DataDir(), "member", pattern))
	f, err := os.OpenFile(files[0], os.O_WRONLY, 0)
	if err == nil {
		_, err = f.WriteAt(bytes.Repeat([]byte{0x5a}, 64<<10), from)
		err = errors.Join(err, f.Close())
	}
	if err != nil {
		t.Fatal(err)
	}
}

func TestDamagedDataIsSetAsideOnlyWithAQuorum(t *testing.T) {
	t.Parallel()
	for name, file := range map[string]string{"log": "wal/*.wal", "database": "snap/db"} {
		t.Run(name, func(t *testing.T) {
			c := installed(t)
			c.seed()
			c.holdsSeed(c.Nodes()...)
			for _, h := range c.Nodes() {
				c.must(h.Kill())
			}
			h := c.Host("cp-2")
			damage(t, h, file, 8192)
			c.must(h.Start())
			c.answers(h, "/readyz", http.StatusServiceUnavailable, "is damaged", "may be the last copy")
			c.answers(h, "/livez", http.StatusOK)
			equal(t, "data set aside", c.setAside(h), nil)

			c.must(errors.Join(c.Host("cp-1").Start(), c.Host("cp-3").Start()))
			c.healthy()
			c.hasSetAside(h, "damaged")
			c.holdsSeed(h)
		})
	}
}

func TestColdStartWithAnUnmountedDisk(t *testing.T) {
	c := installed(t)
	c.seed()
	before := c.healthy()
	for _, h := range c.Nodes() {
		c.must(h.Kill())
	}
	h := c.Host("cp-1")
	c.must(errors.Join(os.Rename(h.DataDir(), h.DataDir()+".unmounted"), h.Start(), c.Host("cp-2").Start()))
	c.answers(h, "/readyz", http.StatusServiceUnavailable, "if its disk is not mounted, mount it")
	status := c.says("no quorum", "cp-3 does not answer")
	equal(t, "stage", status.Stage, api.StageComplete)
	c.answers(c.Host("cp-2"), "/readyz", http.StatusServiceUnavailable)
	c.answers(c.Host("cp-2"), "/livez", http.StatusOK)

	c.must(os.Rename(h.DataDir()+".unmounted", h.DataDir()))
	c.answers(h, "/readyz", http.StatusOK)
	c.must(c.Host("cp-3").Start())
	equal(t, "member", member(c.healthy(), h.Name).ID, member(before, h.Name).ID)
	c.holdsSeed(c.Nodes()...)
}

func TestMemberIsRestartedAndDiesWithItsAgent(t *testing.T) {
	// Without backups the member is the agent's only child.
	c := installed(t, withoutSchedule)
	h := c.follower()
	agent, err := h.Process()
	c.must(err)
	shell := func(script string) sandbox.Result {
		return h.Run(c.ctx, sandbox.Command{Args: []string{"sh", "-c", script}})
	}
	child := func() string {
		return strings.TrimSpace(shell(fmt.Sprintf("grep -ls '^PPid:.%d$' /proc/[0-9]*/status | cut -d/ -f3", agent.PID)).Stdout)
	}
	first := child()
	c.must(shell("kill -KILL " + first).Err())
	c.logSays(h.Name, "The member has died")
	c.healthy()
	second := child()
	if second == "" || second == first {
		t.Fatalf("the member was process %s, and is now %q", first, second)
	}

	// One that is stopped cannot notice by itself.
	c.must(errors.Join(shell("kill -STOP "+second).Err(), agent.Signal(syscall.SIGKILL)))
	c.eventually(func() error { return shell("test ! -e /proc/" + second).Err() })
}
