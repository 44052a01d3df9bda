package e2e

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"go.etcd.io/etcd/server/v3/etcdserver"
	"golang.org/x/sync/errgroup"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

func (r *rack) survivesUnderLoad() error {
	r.startWriting()
	return r.survives()
}

func (r *rack) survivesAfterApply() error {
	r.startWriting()
	r.must(r.apply(func(cfg *api.Cluster) { cfg.Backup.Keep = 7 }).Err())
	if err := r.survives(); err != nil {
		return err
	}
	if !strings.Contains(r.run("config", "get"), "keep: 7") {
		return fmt.Errorf("%w: the config is the old one", errChangeLost)
	}
	return nil
}

func (r *rack) survivesAfterRotation() error {
	r.startWriting()
	r.changesKeys(func() { r.run("certs", "rotate", "--issuers") }, "issuer", "host", "apiserver-client")
	rotated := r.heldKeys()
	if err := r.survives(); err != nil {
		return err
	}
	if !maps.Equal(r.heldKeys(), rotated) {
		return fmt.Errorf("%w: the hosts do not hold the new keys", errChangeLost)
	}
	return nil
}

func (r *rack) survivesAfterSnapshot() error {
	r.startWriting()
	saved := r.snapshotReport("save")
	if err := r.survives(); err != nil {
		return err
	}
	if err := r.Etcdpivot(r.ctx, "snapshot", "verify", saved.Location).Err(); err != nil {
		return fmt.Errorf("%w: %w", errChangeLost, err)
	}
	return nil
}

func (r *rack) survivesAfterDefragmentation() error {
	r.startWriting()
	r.run("defrag")
	return r.survives()
}

// survivesLongAfterDefragmentation waits for a raft snapshot. Until then etcd could also start from the replaced database.
func (r *rack) survivesLongAfterDefragmentation() error {
	r.run("defrag")
	var writers errgroup.Group
	writers.SetLimit(64)
	for range etcdserver.DefaultSnapshotCount {
		writers.Go(func() error {
			_, err := r.client.Put(r.ctx, "/filler", "")
			return err
		})
	}
	r.must(writers.Wait())
	r.startWriting()
	r.inDir(r.Nodes()[0].DataDir(), `until ls "$0"/member/snap/*.snap; do sleep 0.05; done`)
	r.awaitWrites(50)
	return r.survives()
}

func (r *rack) survivesAfterRestore() error {
	r.startWriting()
	r.stopWriting()
	file, old := r.snapshot(), r.identity.Header.ClusterId
	r.put("/later")
	r.run("restore", "--from", file, "--yes")
	r.noteIdentity()
	if err := r.survivesUnderLoad(); err != nil {
		return err
	}
	if r.identity.Header.ClusterId == old || r.has(r.Nodes()[0], "/later") {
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
			r := newRack(t, c.nodes, foundOnNode)
			r.install()
			r.must(c.survives(r))
		})
	}
}

func TestPowerCutsThroughoutAnInstall(t *testing.T) {
	r := newRack(t, 3)
	k := r.crashing()
	r.env = []string{"ETCDPIVOT_CRASH_DIR=" + k.dir}
	k.arm("pause-founding")
	r.powerOn(r.Bootstrap())
	k.pausedAt("founding")
	r.powerOn(r.cutPower()...)

	// The first cut with data finds the bootstrap member alone, so that no other host can make up for a loss.
	r.noteIdentity()
	founded := r.identity.Header.ClusterId
	r.startWriting()
	off := append(r.cutPower(), r.Nodes()...)
	for _, point := range []string{"invited", "after-Promote", "after-Remove"} {
		k.arm("pause-" + point)
		r.powerOn(off...)
		k.pausedAt(point)
		r.startWriting()
		r.noteIdentity()
		off = r.cutPower()
	}
	r.powerOn(off...)
	r.must(r.recovers())
	r.bootstrapSucceeds()
	r.hasOnlyItsNodes()
	equal(t, "the cluster's ID", r.identity.Header.ClusterId, founded)
}

// The snapshot has been moved into place by then, and the old data set aside, so the restore cannot be done again.
func TestPowerCutBeforeARestoredMemberStarts(t *testing.T) {
	r := newRack(t, 3, foundOnNode)
	k := r.crashing("pause-planted")
	r.env = []string{"ETCDPIVOT_CRASH_DIR=" + k.dir}
	r.install()
	r.startWriting()
	r.stopWriting()
	file, old := r.snapshot(), r.identity.Header.ClusterId
	restore, err := r.Client().Spawn(sandbox.Command{Args: []string{binary, "restore", "--from", file, "--yes"}, Env: r.Client().Env()})
	r.must(err)
	k.pausedAt("planted")
	r.must(restore.Kill())
	r.powerOn(r.cutPower()...)

	r.until("the restored cluster serves", func(s api.Status) bool { return s.ClusterID != api.ID(old) && s.Is(api.ConditionNodesServing) })
	for _, h := range r.Nodes() {
		r.must(r.keptWrites(h))
	}
}
