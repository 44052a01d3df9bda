package machines

import (
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/admintest"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func leave(c *admintest.Cluster, opts LeaveOptions) error {
	_, err := Leave(c.Timeout(20*time.Second), c.Admin(), opts)
	return err
}

func TestLeave(t *testing.T) {
	remove := func(w *admintest.World) { w.Remove("cp-3") }
	admintest.Run(t, "it returns once the bundle is revoked, and can be repeated", func(c *admintest.Cluster) {
		c.After(5*time.Second, remove)
		c.Takes(5*time.Second, func() { c.Must(leave(c, LeaveOptions{Host: "cp-3"})) })
		c.Did("cp-3 leaves")
		again, err := Leave(c.Context(), c.Admin(), LeaveOptions{Host: "cp-3"})
		if err != nil || again.Changed {
			c.Errorf("a second run gave %+v and %v", again, err)
		}
	})
	admintest.Run(t, "the host itself learns it by being refused", func(c *admintest.Cluster) {
		c.After(5*time.Second, remove)
		c.Takes(5*time.Second, func() {
			_, err := Leave(c.Timeout(time.Minute), c.On("cp-3"), LeaveOptions{})
			c.Must(err)
		})
		c.Did("cp-3 leaves")
	})
	admintest.Run(t, "a timeout after the change is no refusal", func(c *admintest.Cluster) {
		c.Fails(leave(c, LeaveOptions{Host: "cp-3"}), fail.Failed, "timed out", "keep that machine")
		c.Did("cp-3 leaves")
	})
	admintest.Run(t, "a dry run and a refusal change nothing", func(c *admintest.Cluster) {
		c.Must(leave(c, LeaveOptions{Host: "cp-3", DryRun: true}))
		c.Fails(leave(c, LeaveOptions{}), fail.Invalid, "name the host")
		c.Do(func(w *admintest.World) { w.Host("cp-2").Off = true })
		c.Fails(leave(c, LeaveOptions{Host: "cp-3"}), fail.Unsafe, "cp-2 does not answer")
		c.Did()
	})
	admintest.Run(t, "cutting a client off needs consent", func(c *admintest.Cluster) {
		client := state.Client{Connections: []netip.Addr{admintest.Node(3).Address}, Unrecorded: true}
		client.Name = state.OwnClientName
		c.Do(func(w *admintest.World) { w.Host("cp-1").Clients = []state.Client{client} })
		c.Fails(leave(c, LeaveOptions{Host: "cp-3"}), fail.Unsafe, "would cut off kube-apiserver", "--yes")
		c.Do(func(w *admintest.World) { w.Refusal = fail.Locked.Errorf("cp-2 is cordoned") })
		c.Takes(0, func() { c.Fails(leave(c, LeaveOptions{Host: "cp-3"}), fail.Unsafe, "--yes") })
		c.Do(func(w *admintest.World) { w.Refusal = nil })
		c.Did()
		c.After(time.Second, remove)
		c.Must(leave(c, LeaveOptions{Host: "cp-3", Yes: true}))
		c.Did("cp-3 leaves")
	})
}

// installed is admintest.Run with a database on cp-3, in the file db.
func installed(t *testing.T, name string, test func(c *admintest.Cluster, db string)) {
	admintest.Run(t, name, func(c *admintest.Cluster) {
		db := filepath.Join(c.State().Config.Storage.DataDir, "member", "snap", "db")
		c.Must(os.MkdirAll(filepath.Dir(db), 0o700))
		c.Must(os.WriteFile(db, []byte("the only copy"), 0o600))
		test(c, db)
	})
}

func uninstall(c *admintest.Cluster, force bool) (*Uninstalled, error) {
	return Uninstall(c.Context(), c.Target(c.Out.Host("cp-3")), UninstallOptions{Root: "/", Force: force})
}

func mustExist(c *admintest.Cluster, paths ...string) {
	c.Helper()
	for _, path := range paths {
		_, err := os.Stat(path)
		c.Must(err)
	}
}

func TestUninstallRefusesAHostThatMayBeAMember(t *testing.T) {
	for reason, prepare := range map[string]func(*admintest.World){
		"cp-3 is a voter":   func(*admintest.World) {},
		"cp-3 is a learner": func(w *admintest.World) { w.Host("cp-3").Learner = true },
		"no quorum answers": func(w *admintest.World) { w.LoseQuorum("cp-1", "cp-2", "cp-3") },
	} {
		installed(t, reason, func(c *admintest.Cluster, db string) {
			c.Do(prepare)
			_, err := uninstall(c, false)
			c.Fails(err, fail.Unsafe, reason)
			mustExist(c, db, c.Out.Host("cp-3").Issuer().Key)
		})
	}
	installed(t, "the admin bundle", func(c *admintest.Cluster, db string) {
		_, err := Uninstall(c.Context(), c.Target(c.Out.Admin()), UninstallOptions{Root: "/", Force: true})
		c.Fails(err, fail.Invalid, "is the admin bundle")
		mustExist(c, db, c.Out.Admin().Root().Key)
	})
}

func TestUninstallSetsAsideDataThatMayBeTheOnlyCopy(t *testing.T) {
	for name, force := range map[string]bool{"with --force": true, "of an unknown cluster": false} {
		installed(t, name, func(c *admintest.Cluster, _ string) {
			if !force {
				c.Do(func(w *admintest.World) { w.Remove("cp-3") })
			}
			done, err := uninstall(c, force)
			c.Must(err)
			mustExist(c, filepath.Join(done.SetAside, "member", "snap", "db"))
			if _, err := os.Stat(c.Out.Host("cp-3").Issuer().Key); err == nil {
				c.Error("the bundle's key is left")
			}
		})
	}
}
