package restore

import (
	"errors"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/admintest"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/backuptest"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/snapshot"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// asking notes the review and the confirmation among the calls. The world changes while the user is asked.
func asking(c *admintest.Cluster, meanwhile func(*admintest.World), lost ...string) ReplaceOptions {
	return ReplaceOptions{
		Hosts:  Hosts{Lost: lost},
		Review: func(Plan) { c.Note("review") },
		Confirm: func(name string) error {
			c.Note("confirm " + name)
			c.Do(meanwhile)
			return nil
		},
	}
}

func nothing(*admintest.World) {}

func restoreFrom(c *admintest.Cluster, data []byte, replace ReplaceOptions) error {
	opts := Options{ReplaceOptions: replace, Verified: func(*snapshot.Snapshot) { c.Note("verify") }}
	opts.From = backuptest.WriteFile(c.T, "snapshot.db", data)
	result, err := Restore(c.Timeout(time.Minute), c.Admin(), opts)
	if id := c.State().Cluster.ID; err == nil && !replace.DryRun && result.ClusterID != id {
		c.Errorf("the result is %+v, and the cluster %s", result, id)
	}
	return err
}

func TestRestore(t *testing.T) {
	sound := backuptest.Fixture(t, "3.6.5")
	admintest.Run(t, "the old cluster is fenced last", func(c *admintest.Cluster) {
		c.Must(restoreFrom(c, sound, asking(c, nothing)))
		c.Did("verify", "review", "confirm prod", "cp-1 stages the snapshot", "cp-1 begins the new cluster")
	})
	admintest.Run(t, "a dry run or a no ends it after the review", func(c *admintest.Cluster) {
		opts := asking(c, nothing)
		opts.DryRun = true
		c.Must(restoreFrom(c, sound, opts))
		opts.DryRun, opts.Confirm = false, func(string) error { return fail.Unsafe.Errorf("declined") }
		c.Fails(restoreFrom(c, sound, opts), fail.Unsafe, "declined")
		c.Did("verify", "review", "verify", "review")
	})
	admintest.Run(t, "a damaged snapshot is refused before the review", func(c *admintest.Cluster) {
		c.Fails(restoreFrom(c, sound[:len(sound)/2], asking(c, nothing)), fail.Failed, "nothing was changed", "cut short")
		c.Did()
	})
	admintest.Run(t, "silent hosts that could form a quorum must be named", func(c *admintest.Cluster) {
		c.Do(func(w *admintest.World) { w.LoseQuorum("cp-1", "cp-2") })
		c.Fails(restoreFrom(c, sound, asking(c, nothing)), fail.Unsafe, "--lost cp-1,cp-2")
		c.Did()
		c.Must(restoreFrom(c, sound, asking(c, nothing, "cp-1", "cp-2")))
		c.Did("verify", "review", "confirm prod", "cp-3 stages the snapshot", "cp-3 begins the new cluster")
	})
	admintest.Run(t, "nothing is fenced for a snapshot that was not staged", func(c *admintest.Cluster) {
		c.Do(func(w *admintest.World) { w.Host("cp-1").Fault = errors.New("the disk is full") })
		c.Fails(restoreFrom(c, sound, asking(c, nothing)), fail.Failed, "did not take the snapshot", "the disk is full")
		c.Did("verify", "review", "confirm prod")
	})
	for reason, meanwhile := range map[string]func(*admintest.World){
		"could go on as a second cluster": func(w *admintest.World) { w.LoseQuorum("cp-2", "cp-3") },
		"another restore has begun":       func(w *admintest.World) { w.State = w.State.Restored(state.Restore{Host: "cp-2"}, 0xb, time.Now()) },
		"no longer the host":              func(w *admintest.World) { w.State.Cordon = &state.Cordon{Host: "cp-1", Serial: 1} },
	} {
		admintest.Run(t, "the plan is checked again: "+reason, func(c *admintest.Cluster) {
			c.Fails(restoreFrom(c, sound, asking(c, meanwhile)), fail.Unsafe, reason)
			c.Did("verify", "review", "confirm prod", "cp-1 stages the snapshot")
		})
	}
}

func recoverWith(c *admintest.Cluster, replace ReplaceOptions) error {
	opts := RecoverOptions{ReplaceOptions: replace, Compared: func([]state.Position) { c.Note("compare") }}
	_, err := Recover(c.Timeout(time.Minute), c.Admin(), opts)
	return err
}

func TestRecover(t *testing.T) {
	lose := func(w *admintest.World) { w.LoseQuorum("cp-1", "cp-3") }
	admintest.Run(t, "a cluster with a quorum is refused", func(c *admintest.Cluster) {
		c.Fails(recoverWith(c, asking(c, nothing, "cp-3")), fail.Unsafe, "has a quorum")
		c.Did("compare")
	})
	admintest.Run(t, "every silent voter must be named", func(c *admintest.Cluster) {
		c.Do(lose)
		c.Fails(recoverWith(c, asking(c, nothing, "cp-1")), fail.Unsafe, "cp-3 cannot be reached")
		c.Did("compare")
		c.Must(recoverWith(c, asking(c, nothing, "cp-1", "cp-3")))
		c.Did("compare", "review", "confirm prod", "cp-2 begins the new cluster")
	})
	admintest.Run(t, "the longest log is taken", func(c *admintest.Cluster) {
		c.Do(func(w *admintest.World) {
			w.LoseQuorum("cp-1")
			w.Host("cp-2").Position.Index = 10
			w.Host("cp-3").Position.Index, w.Host("cp-3").Learner = 11, true
		})
		c.Must(recoverWith(c, asking(c, nothing, "cp-1")))
		c.Did("compare", "review", "confirm prod", "cp-3 begins the new cluster")
	})
	admintest.Run(t, "a quorum that returns meanwhile is kept", func(c *admintest.Cluster) {
		c.Do(lose)
		back := func(w *admintest.World) { w.Host("cp-1").Off, w.Leader = false, "cp-1" }
		c.Fails(recoverWith(c, asking(c, back, "cp-1", "cp-3")), fail.Unsafe, "nothing was changed", "has a quorum")
		c.Did("compare", "review", "confirm prod")
	})
}
