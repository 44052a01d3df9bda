package failures

import (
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
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

func TestFreshMountAndSeparateLog(t *testing.T) {
	wal := t.TempDir()
	c := e2e.Start(t, sandbox.Options{NoKube: true, HoldAt: api.StageStartBootstrap, Configure: e2e.With(e2e.FoundOnNode, func(cfg *api.Cluster) { cfg.Nodes[1].Storage.WALDir = wal })})
	for _, dir := range []string{c.Host("cp-1").DataDir(), c.Host("cp-2").DataDir(), wal} {
		c.Must(os.MkdirAll(filepath.Join(dir, "lost+found"), 0o700))
	}
	c.Must(c.Resume(c.Ctx))
	before := c.Healthy()
	c.Seed()
	if segments, _ := filepath.Glob(filepath.Join(wal, "wal", "*.wal")); len(segments) == 0 {
		t.Error("cp-2 keeps no log in its walDir")
	}
	c.Must(errors.Join(c.Host("cp-2").Kill(), c.Host("cp-2").Start()))
	c.HoldsSeed(c.Nodes()...)
	e2e.Equal(t, "member", e2e.Member(c.Healthy(), "cp-2").ID, e2e.Member(before, "cp-2").ID)
}

func TestDataOfAnEarlierInstallIsKeptUntilTold(t *testing.T) {
	earlier := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: e2e.FoundOnNode})
	old := earlier.Healthy().ClusterID.String()
	earlier.Stop(earlier.Host("cp-1"))

	c := e2e.StartAnother(t, sandbox.Options{NoKube: true, HoldAt: api.StageScaleUp, Configure: e2e.FoundOnNode})
	h := c.Host("cp-2")
	c.Must(os.CopyFS(h.DataDir(), os.DirFS(earlier.Host("cp-1").DataDir())))
	c.Expect(c.On("cp-2", "doctor", "--data-dir", h.DataDir()), 1, "holds data of cluster "+old)
	c.Must(c.Resume(c.Ctx))
	c.Says("holds data of cluster "+old, "not sandbox ("+c.Reach(api.StageScaleUp).ClusterID.String()+")", "etcdpivot set-aside "+old)
	c.Answers(h, "/livez", http.StatusOK)
	c.Answers(h, "/readyz", http.StatusServiceUnavailable, old)

	c.Expect(c.On("cp-2", "set-aside", "abc"), 3, "nothing was changed")
	e2e.Equal(t, "data set aside", c.SetAside(h), nil)
	c.Expect(c.On("cp-2", "set-aside", old, "-o", "json"), 0, `"changed": true`)
	c.Healthy()
	c.HasSetAside(h, old)
}

func TestRemovedMemberRestartsOnItsOldData(t *testing.T) {
	c := e2e.Installed(t)
	c.Seed()
	h := c.Follower()
	old := e2e.Member(c.Healthy(), h.Name).ID
	c.Must(h.Kill())
	c.Eventually(func() error {
		_, err := c.EtcdOf(c.Leader()).MemberRemove(c.Ctx, uint64(old))
		return err
	})
	c.Must(h.Start())
	if e2e.Member(c.Healthy(), h.Name).ID == old {
		t.Error("it runs under the ID that was removed")
	}
	c.HasSetAside(h, "has been removed")
	c.HoldsSeed(h)
}

func TestReinstalledNodeReplacesItsMember(t *testing.T) {
	t.Parallel()
	for name, lost := range map[string]func(*sandbox.Host) []string{
		"new disk":    func(h *sandbox.Host) []string { return []string{h.DataDir()} },
		"new machine": func(h *sandbox.Host) []string { return []string{h.DataDir(), filepath.Join(h.Assets(), "state")} },
	} {
		t.Run(name, func(t *testing.T) {
			c := e2e.Installed(t)
			c.Seed()
			// It is the founder, which must not found again.
			h, before := c.Host("cp-1"), c.Healthy()
			c.Must(h.Kill())
			for _, dir := range lost(h) {
				c.Must(os.RemoveAll(dir))
			}
			c.Must(h.Start())
			c.Rejoins(h, before)
			c.HoldsSeed(h)
			c.HistoryHas("remove cp-1, whose data is gone", "add cp-1 as a learner", "promote cp-1")
		})
	}
}

func TestSecondMachineWithTheSameBundleDisplacesNobody(t *testing.T) {
	c := e2e.Installed(t, e2e.WithOneAddress)
	before := e2e.Member(c.Healthy(), "cp-2")
	twin, err := c.AddHost("twin", c.Address(50))
	c.Must(err)
	c.Must(errors.Join(os.CopyFS(twin.Assets(), os.DirFS(c.Host("cp-2").Assets())), os.RemoveAll(filepath.Join(twin.Assets(), "state"))))
	c.Unnoticed(func() {
		c.Must(twin.Start())
		// Any agent may be the one that answers a status, so each must know.
		admin := c.HTTPSClient(e2e.TLSConfig(t, filepath.Join(c.Admin(), "pki", "client.crt"), filepath.Join(c.Admin(), "pki", "client.key")))
		for _, h := range c.Nodes() {
			c.Eventually(func() error {
				resp, err := admin.Post(api.URL(h.Address(), 2382)+"/v1/status", "", nil)
				if err != nil {
					return err
				}
				defer resp.Body.Close()
				if status, _ := io.ReadAll(resp.Body); !e2e.ContainsAll(string(status), "10.77.0.50 also runs with the bundle of cp-2") {
					return fmt.Errorf("%s says %s", h.Name, status)
				}
				return nil
			})
		}
	})
	after := e2e.Member(c.Says("cp-2"), "cp-2")
	e2e.Equal(t, "cp-2", []string{after.ID.String(), after.Address.String()}, []string{before.ID.String(), before.Address.String()})
}

func TestDamagedDataIsSetAsideOnlyWithAQuorum(t *testing.T) {
	t.Parallel()
	for name, file := range map[string]string{"log": "wal/*.wal", "database": "snap/db"} {
		t.Run(name, func(t *testing.T) {
			c := e2e.Installed(t)
			c.Seed()
			c.HoldsSeed(c.Nodes()...)
			for _, h := range c.Nodes() {
				c.Must(h.Kill())
			}
			h := c.Host("cp-2")
			e2e.Damage(t, h, file, 8192)
			c.Must(h.Start())
			c.Answers(h, "/readyz", http.StatusServiceUnavailable, "is damaged", "may be the last copy")
			c.Answers(h, "/livez", http.StatusOK)
			e2e.Equal(t, "data set aside", c.SetAside(h), nil)

			c.Must(errors.Join(c.Host("cp-1").Start(), c.Host("cp-3").Start()))
			c.Healthy()
			c.HasSetAside(h, "damaged")
			c.HoldsSeed(h)
		})
	}
}

func TestColdStartWithAnUnmountedDisk(t *testing.T) {
	c := e2e.Installed(t)
	c.Seed()
	before := c.Healthy()
	for _, h := range c.Nodes() {
		c.Must(h.Kill())
	}
	h := c.Host("cp-1")
	c.Must(errors.Join(os.Rename(h.DataDir(), h.DataDir()+".unmounted"), h.Start(), c.Host("cp-2").Start()))
	c.Answers(h, "/readyz", http.StatusServiceUnavailable, "if its disk is not mounted, mount it")
	status := c.Says("no quorum", "cp-3 does not answer")
	e2e.Equal(t, "stage", status.Stage, api.StageComplete)
	c.Answers(c.Host("cp-2"), "/readyz", http.StatusServiceUnavailable)
	c.Answers(c.Host("cp-2"), "/livez", http.StatusOK)

	c.Must(os.Rename(h.DataDir()+".unmounted", h.DataDir()))
	c.Answers(h, "/readyz", http.StatusOK)
	c.Must(c.Host("cp-3").Start())
	e2e.Equal(t, "member", e2e.Member(c.Healthy(), h.Name).ID, e2e.Member(before, h.Name).ID)
	c.HoldsSeed(c.Nodes()...)
}

func TestMemberIsRestartedAndDiesWithItsAgent(t *testing.T) {
	// Without backups the member is the agent's only child.
	c := e2e.Installed(t, e2e.WithoutSchedule)
	h := c.Follower()
	agent, err := h.Process()
	c.Must(err)
	shell := func(script string) sandbox.Result {
		return h.Run(c.Ctx, sandbox.Command{Args: []string{"sh", "-c", script}})
	}
	child := func() string {
		return strings.TrimSpace(shell(fmt.Sprintf("grep -ls '^PPid:.%d$' /proc/[0-9]*/status | cut -d/ -f3", agent.PID)).Stdout)
	}
	first := child()
	c.Must(shell("kill -KILL " + first).Err())
	c.LogSays(h.Name, "The member has died")
	c.Healthy()
	second := child()
	if second == "" || second == first {
		t.Fatalf("the member was process %s, and is now %q", first, second)
	}

	// One that is stopped cannot notice by itself.
	c.Must(errors.Join(shell("kill -STOP "+second).Err(), agent.Signal(syscall.SIGKILL)))
	c.Eventually(func() error { return shell("test ! -e /proc/" + second).Err() })
}
