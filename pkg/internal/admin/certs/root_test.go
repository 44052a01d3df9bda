package certs

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/admintest"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func rotate(ctx context.Context, c *admintest.Cluster, opts RootOptions) error {
	_, err := RotateRoot(ctx, c.Target(c.Out.Admin()), opts)
	return err
}

// rootIn returns the fingerprint of the root whose key the directory holds, or "".
func rootIn(dir bundle.Dir) string {
	root, err := dir.Root().Load()
	if err != nil {
		return ""
	}
	return state.Fingerprint(root.Cert().Raw)
}

func prepared(root string) string { return fmt.Sprintf("the root %.12s is accepted too", root) }
func switched(root string) string { return fmt.Sprintf("only the root %.12s is accepted", root) }

// editReports has cp-3's reports edited, or no longer if edit is nil.
func editReports(edit func(*state.Report)) func(*admintest.World) {
	return func(w *admintest.World) { w.Host("cp-3").Edit = edit }
}

func TestRotateRoot(t *testing.T) {
	lagging := editReports(func(r *state.Report) { r.Trust = state.Trust{} })
	admintest.Run(t, "it prepares and switches, and keeps the old key", func(c *admintest.Cluster) {
		dir := c.Out.Admin()
		old := rootIn(dir)
		c.Must(rotate(c.Context(), c, RootOptions{}))
		c.Did(prepared(rootIn(dir)), switched(rootIn(dir)))
		if rootIn(dir.Former()) != old {
			c.Error("the old root's key is gone before the rotation is finished")
		}
	})
	admintest.Run(t, "nothing is switched while a host is not ready", func(c *admintest.Cluster) {
		dir := c.Out.Admin()
		old := rootIn(dir)
		c.Do(lagging)
		c.Takes(admin.HostTimeout, func() { c.Fails(rotate(c.Context(), c, RootOptions{}), fail.Failed, "cp-3 is not ready") })
		next := rootIn(dir.Next())
		c.Did(prepared(next))
		if rootIn(dir) != old {
			c.Fatal("the admin bundle has a root that cp-3 does not accept")
		}

		// A second run goes on with the same root, and its timeout outlasts the usual patience.
		c.After(40*time.Second, editReports(nil))
		c.Must(rotate(c.Timeout(time.Hour), c, RootOptions{}))
		c.Said("Waiting: cp-3 is not ready")
		c.Did(switched(next))
	})
	admintest.Run(t, "a host that is off is named", func(c *admintest.Cluster) {
		c.Do(func(w *admintest.World) { w.Host("cp-3").Off = true })
		c.Fails(rotate(c.Context(), c, RootOptions{}), fail.Failed, "cp-3 does not answer")
		c.Did(prepared(rootIn(c.Out.Admin())), switched(rootIn(c.Out.Admin())))
	})
	admintest.Run(t, "a consumer is cut off only with consent", func(c *admintest.Cluster) {
		_, err := Issue(c.Target(c.Out.Admin()), IssueOptions{Name: "cilium", Dir: c.TempDir(), Lifetime: api.Duration(time.Hour)})
		c.Must(err)
		c.Fails(rotate(c.Context(), c, RootOptions{}), fail.Unsafe, "cut these consumers off: cilium")
		c.Did()
		c.Must(rotate(c.Context(), c, RootOptions{PrepareOnly: true}))
		c.Did(prepared(rootIn(c.Out.Admin())))
		c.Must(rotate(c.Context(), c, RootOptions{MayCutOff: true}))
		c.Did(switched(rootIn(c.Out.Admin())))
	})
	admintest.Run(t, "a missing consent is refused whatever the timeout", func(c *admintest.Cluster) {
		target := c.Target(c.Out.Host("cp-1"))
		_, err := RotateRoot(c.Context(), target, RootOptions{})
		c.Fails(err, fail.Denied, "--out")
		c.Takes(consentDelay, func() {
			_, err = RotateRoot(c.Timeout(time.Hour), target, RootOptions{Out: filepath.Join(c.TempDir(), "admin")})
		})
		c.Fails(err, fail.Locked, "consent")
		c.Did()
	})
	admintest.Run(t, "a supplied CA must be readable", func(c *admintest.Cluster) {
		missing := filepath.Join(c.TempDir(), "ca")
		c.Fails(rotate(c.Context(), c, RootOptions{CA: pki.Files{Cert: missing, Key: missing}}), fail.Invalid, "PEM")
		c.Did()
	})
}

func TestFinishRotationDeletesTheOldKeyLast(t *testing.T) {
	admintest.Run(t, "after the restarts", func(c *admintest.Cluster) {
		former := c.Out.Admin().Former()
		c.Must(rotate(c.Context(), c, RootOptions{}))
		c.Forget()
		c.Do(editReports(func(r *state.Report) { r.Member.Roots = nil }))
		_, err := FinishRotation(c.Timeout(2*time.Second), c.Admin())
		c.Fails(err, fail.Locked, "cp-3 has yet to be restarted")
		c.Did()
		if rootIn(former) == "" {
			c.Fatal("the old root's key is gone")
		}

		c.After(restartPatience+time.Second, editReports(nil))
		_, err = FinishRotation(c.Timeout(time.Hour), c.Admin())
		c.Must(err)
		c.Did("the old root's chain is no longer presented")
		if _, err := os.Stat(string(former)); err == nil {
			c.Error("the old root's key is left")
		}
	})
}
