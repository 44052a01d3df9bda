package mishaps

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"go.etcd.io/etcd/server/v3/etcdserver"
	"golang.org/x/sync/errgroup"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

func (r *rack) survivesUnderLoad() error {
	r.startWriting()
	return r.survives()
}

func (r *rack) survivesAfterApply() error {
	r.startWriting()
	r.Must(r.Apply(func(cfg *api.Cluster) { cfg.Backup.Keep = 7 }).Err())
	if err := r.survives(); err != nil {
		return err
	}
	if !strings.Contains(r.Run("config", "get"), "keep: 7") {
		return fmt.Errorf("%w: the config is the old one", errChangeLost)
	}
	return nil
}

func (r *rack) survivesAfterRotation() error {
	r.startWriting()
	r.ChangesKeys(func() { r.Run("certs", "rotate", "--issuers") }, "issuer", "host", "apiserver-client")
	rotated := r.HeldKeys()
	if err := r.survives(); err != nil {
		return err
	}
	if !maps.Equal(r.HeldKeys(), rotated) {
		return fmt.Errorf("%w: the hosts do not hold the new keys", errChangeLost)
	}
	return nil
}

func (r *rack) survivesAfterSnapshot() error {
	r.startWriting()
	saved := r.SnapshotReport("save")
	if err := r.survives(); err != nil {
		return err
	}
	if err := r.Etcdpivot(r.Ctx, "snapshot", "verify", saved.Location).Err(); err != nil {
		return fmt.Errorf("%w: %w", errChangeLost, err)
	}
	return nil
}

func (r *rack) survivesAfterDefragmentation() error {
	r.startWriting()
	r.Run("defrag")
	return r.survives()
}

// survivesLongAfterDefragmentation waits for a raft snapshot. Until then etcd could also start from the replaced database.
func (r *rack) survivesLongAfterDefragmentation() error {
	r.Run("defrag")
	var writers errgroup.Group
	writers.SetLimit(64)
	for range etcdserver.DefaultSnapshotCount {
		writers.Go(func() error {
			_, err := r.client.Put(r.Ctx, "/filler", "")
			return err
		})
	}
	r.Must(writers.Wait())
	r.startWriting()
	r.InDir(r.Nodes()[0].DataDir(), `until ls "$0"/member/snap/*.snap; do sleep 0.05; done`)
	r.awaitWrites(50)
	return r.survives()
}

func (r *rack) survivesAfterRestore() error {
	r.startWriting()
	r.stopWriting()
	file, old := r.Snapshot(), r.identity.Header.ClusterId
	r.Put("/later")
	r.Run("restore", "--from", file, "--yes")
	r.noteIdentity()
	if err := r.survivesUnderLoad(); err != nil {
		return err
	}
	if r.identity.Header.ClusterId == old || r.Has(r.Nodes()[0], "/later") {
		return fmt.Errorf("%w: the cluster is the one from before the restore", errChangeLost)
	}
	return nil
}

func TestPowerCutLosesNothingAcknowledged(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name     string
		nodes    int
		survives func(*rack) error
	}{
		{"one node under load", 1, (*rack).survivesUnderLoad},
		{"three nodes under load", 3, (*rack).survivesUnderLoad},
		{"after apply", 3, (*rack).survivesAfterApply},
		{"after a rotation", 3, (*rack).survivesAfterRotation},
		{"after a snapshot", 3, (*rack).survivesAfterSnapshot},
		{"after a defragmentation", 3, (*rack).survivesAfterDefragmentation},
		{"long after a defragmentation", 1, (*rack).survivesLongAfterDefragmentation},
		{"after a restore", 3, (*rack).survivesAfterRestore},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := newRack(t, c.nodes, e2e.FoundOnNode)
			r.install()
			r.Must(c.survives(r))
		})
	}
}

func TestPowerCutsThroughoutAnInstall(t *testing.T) {
	r := newRack(t, 3)
	k := r.Crashing()
	r.env = []string{"ETCDPIVOT_CRASH_DIR=" + k.Dir}
	k.Arm("pause-founding")
	r.powerOn(r.Bootstrap())
	k.PausedAt("founding")
	r.powerOn(r.cutPower()...)

	// The first cut with data finds the bootstrap member alone, so that no other host can make up for a loss.
	r.noteIdentity()
	founded := r.identity.Header.ClusterId
	r.startWriting()
	off := append(r.cutPower(), r.Nodes()...)
	for _, point := range []string{"invited", "after-Promote", "after-Remove"} {
		k.Arm("pause-" + point)
		r.powerOn(off...)
		k.PausedAt(point)
		r.startWriting()
		r.noteIdentity()
		off = r.cutPower()
	}
	r.powerOn(off...)
	r.Must(r.recovers())
	r.BootstrapSucceeds()
	r.HasOnlyItsNodes()
	e2e.Equal(t, "the cluster's ID", r.identity.Header.ClusterId, founded)
}

// The snapshot has been moved into place by then, and the old data set aside, so the restore cannot be done again.
func TestPowerCutBeforeARestoredMemberStarts(t *testing.T) {
	r := newRack(t, 3, e2e.FoundOnNode)
	k := r.Crashing("pause-planted")
	r.env = []string{"ETCDPIVOT_CRASH_DIR=" + k.Dir}
	r.install()
	r.startWriting()
	r.stopWriting()
	file, old := r.Snapshot(), r.identity.Header.ClusterId
	restore, err := r.Client().Spawn(sandbox.Command{Args: []string{e2e.Binary, "restore", "--from", file, "--yes"}, Env: r.Client().Env()})
	r.Must(err)
	k.PausedAt("planted")
	r.Must(restore.Kill())
	r.powerOn(r.cutPower()...)

	r.Until("the restored cluster serves", func(s api.Status) bool { return s.ClusterID != api.ID(old) && s.Is(api.ConditionNodesServing) })
	for _, h := range r.Nodes() {
		r.Must(r.keptWrites(h))
	}
}
