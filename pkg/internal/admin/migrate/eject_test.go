package migrate

import (
	"cmp"
	"context"
	"errors"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/admintest"
	"github.com/etcdpivot/etcdpivot/pkg/internal/migrate/members"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/version"
)

// fakeEtcd takes rewriteTime to rewrite its data for a downgrade.
type fakeEtcd struct {
	c           *admintest.Cluster
	rewriteTime time.Duration
	target      string
	since       time.Time
}

func (e *fakeEtcd) Read(context.Context, []string) (members.Cluster, error) {
	m := members.Member{StorageVersion: fault.EtcdVersion(), Downgrading: e.target != ""}
	if m.Downgrading && time.Since(e.since) >= e.rewriteTime {
		m.StorageVersion = e.target
	}
	return members.Cluster{Members: []members.Member{m}}, nil
}

func (e *fakeEtcd) Downgrade(_ context.Context, _ members.Cluster, minor string) error {
	e.target, e.since = minor, time.Now()
	e.c.Note("downgrade to " + cmp.Or(minor, "nothing"))
	return nil
}

func (e *fakeEtcd) eject(ctx context.Context, opts EjectOptions) error {
	c := e.c.Admin()
	o, err := c.Agents.Observe(ctx)
	e.c.Must(err)
	opts.Review = func(Ejection) { e.c.Note("review") }
	_, err = ejector{c, e}.run(ctx, o, opts)
	return err
}

func previousEtcd() version.Minor {
	embedded, _ := version.ParseMinor(fault.EtcdVersion())
	return version.Minor{Major: embedded.Major, Minor: embedded.Minor - 1}
}

func TestEjectBegins(t *testing.T) {
	previous := previousEtcd()
	begun, downgrade := "the cluster is being ejected to stock etcd "+previous.String(), "downgrade to "+previous.String()
	accepted := EjectOptions{Etcd: previous, Yes: true}
	admintest.Run(t, "it records, stores the files, and waits for the downgrade", func(c *admintest.Cluster) {
		etcd := fakeEtcd{c: c, rewriteTime: time.Minute}
		c.Takes(time.Minute, func() { c.Must(etcd.eject(c.Context(), accepted)) })
		c.Did("review", begun, "cp-1 stores its eject files", "cp-2 stores its eject files", "cp-3 stores its eject files", downgrade)
	})
	admintest.Run(t, "a timeout outlasts rolloutTimeout", func(c *admintest.Cluster) {
		etcd := fakeEtcd{c: c, rewriteTime: 3 * time.Duration(c.State().Config.RolloutTimeout)}
		c.Fails(etcd.eject(c.Context(), accepted), fail.Failed, "still has data of etcd")
		c.Must(etcd.eject(c.Timeout(2*etcd.rewriteTime), accepted))
	})
	admintest.Run(t, "a second run goes on with the version that was chosen", func(c *admintest.Cluster) {
		etcd := fakeEtcd{c: c}
		c.Do(func(w *admintest.World) { w.Host("cp-2").Fault = errors.New("the disk is full") })
		c.Fails(etcd.eject(c.Context(), accepted), fail.Failed, "cp-2 did not get its files")
		c.Did("review", begun, "cp-1 stores its eject files")
		c.Do(func(w *admintest.World) { w.Host("cp-2").Fault = nil })
		c.Must(etcd.eject(c.Context(), EjectOptions{Yes: true}))
		c.Did("review", "cp-1 stores its eject files", "cp-2 stores its eject files", "cp-3 stores its eject files", downgrade)
	})
	admintest.Run(t, "without consent it only shows the losses", func(c *admintest.Cluster) {
		etcd := fakeEtcd{c: c}
		c.Fails(etcd.eject(c.Context(), EjectOptions{}), fail.Unsafe, "--yes")
		c.Must(etcd.eject(c.Context(), EjectOptions{Yes: true, DryRun: true}))
		c.Did("review", "review")
	})
	admintest.Run(t, "a refusal comes before the review", func(c *admintest.Cluster) {
		etcd := fakeEtcd{c: c}
		c.Fails(etcd.eject(c.Context(), EjectOptions{Etcd: version.Minor{Major: 3, Minor: 4}, Yes: true}), fail.Invalid, "snapshot convert")
		c.Do(func(w *admintest.World) { w.Host("cp-3").Off = true })
		c.Fails(etcd.eject(c.Context(), accepted), fail.Unsafe, "cp-3 does not answer")
		c.Did()
	})
}

func TestEjectIsCancelled(t *testing.T) {
	ejecting := func(name string, test func(c *admintest.Cluster, cancel func() error)) {
		admintest.Run(t, name, func(c *admintest.Cluster) {
			etcd := fakeEtcd{c: c}
			c.Must(etcd.eject(c.Context(), EjectOptions{Etcd: previousEtcd(), Yes: true}))
			c.Forget()
			test(c, func() error { return etcd.eject(c.Context(), EjectOptions{Cancel: true}) })
		})
	}
	ejecting("the record goes last", func(c *admintest.Cluster, cancel func() error) {
		c.Must(cancel())
		c.Did("downgrade to nothing", "cp-1 deletes its eject files", "cp-2 deletes its eject files", "cp-3 deletes its eject files",
			"the ejection is cancelled")
	})
	ejecting("it stays while a host keeps the root's key", func(c *admintest.Cluster, cancel func() error) {
		c.Do(func(w *admintest.World) { w.Host("cp-1").Fault = errors.New("the disk is read-only") })
		c.Fails(cancel(), fail.Failed, "cp-1 keeps the files")
		c.Did("downgrade to nothing")
	})
	ejecting("the downgrade stays if a node may run stock etcd", func(c *admintest.Cluster, cancel func() error) {
		c.Do(func(w *admintest.World) { w.Host("cp-3").Off = true })
		c.Fails(cancel(), fail.Unsafe, "every member must run etcdpivot")
		c.Did()
	})
}
