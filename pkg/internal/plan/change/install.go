package change

import (
	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func init() {
	register[Release]("release")
	register[RevokeBootstrap]("revokeBootstrap")
	register[Unpublish]("unpublish")
}

// Release lets a manual hand-over begin.
type Release struct{ flag }

func (Release) scope() scope                       { return planned }
func (Release) describe(state.ClusterState) string { return "the hand-over may begin" }
func (Release) apply(d *draft) error {
	d.to.Released = d.to.Released || d.to.AwaitsRelease()
	return nil
}

// RevokeBootstrap revokes the bootstrap host's bundle at once, although its kube-apiserver may still use it.
type RevokeBootstrap struct{ flag }

func (RevokeBootstrap) scope() scope { return planned }
func (RevokeBootstrap) describe(state.ClusterState) string {
	return "the bundle of " + api.BootstrapName + " is revoked"
}
func (RevokeBootstrap) apply(d *draft) error {
	switch e := d.to.Enrolment(api.BootstrapName); {
	case e.Gone:
	case !d.to.Installed:
		return fail.Unsafe.Errorf("the install still needs %s; wait until the stage is Complete", api.BootstrapName)
	default:
		d.to = d.to.WithEnrolment(e.Revoked())
	}
	return nil
}

// Unpublish turns publishing off.
type Unpublish struct{ flag }

func (Unpublish) scope() scope                       { return planned }
func (Unpublish) describe(state.ClusterState) string { return "publishing is off" }
func (Unpublish) apply(d *draft) error {
	switch cfg := d.to.Config; {
	case !cfg.Publish.On():
	case cfg.Backup.CronJob.Schedule != "":
		return problem.CronJobNeedsService.New("the backup CronJob finds etcd through the published Service")
	default:
		cfg.Publish.Enabled = new(false)
		d.to = d.to.WithConfig(cfg)
	}
	return nil
}
