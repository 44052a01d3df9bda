package supervisor

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/restore"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/server"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/host"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/version"
)

// retireGrace is how long a removed bootstrap host stays to publish its own removal.
const retireGrace = 15 * time.Second

// gather collects the facts about the data directory, from the other hosts too if the verdict depends on them.
func (s *Supervisor) gather(ctx context.Context) (f host.Facts, err error) {
	f = s.store.Facts()
	f.Cold, f.Waited = !s.startedAt.IsZero(), time.Since(s.startedAt)
	s.readSetAside()
	if f.SetAsideLabel, err = s.store.Bundle.SetAsideFile().ReadOrZero(); err != nil {
		return f, err
	}
	f.Dir = s.diagnose(ctx, s.store.Dir().Inspect(), f.SetAsideLabel)
	// A founder's first entry is its membership. Without it etcd would start, and wait for ever for a voter.
	if f.Record.FoundingToken != "" && f.Dir.State == host.Intact && s.store.Dir().WALIsEmpty() {
		f.Dir.State, f.Dir.Problem = host.Corrupt, "its log has no entry"
	}
	s.update(func(status *Status) { status.HasData = f.HasData() })
	if !f.NeedsSurvey() {
		return f, nil
	}
	f = s.cfg.Survey(ctx, f)
	s.store.Adopt(f.State)
	if f.Quorum != nil {
		s.startedAt = time.Time{}
	}
	// An announcement or a claim may have brought word of a cluster meanwhile.
	now := s.store.Facts()
	f.Claim = now.Claim
	return f.Under(now.State), nil
}

func (s *Supervisor) follow(ctx context.Context, f host.Facts, v host.Verdict) error {
	switch v.Action {
	case host.CreateCluster:
		return s.found(ctx, f)
	case host.StartRestored:
		return s.startRestored(ctx, f)
	case host.Join:
		return s.awaitInvitation(ctx)
	case host.Start:
		return s.start(ctx, f)
	case host.SetAside, host.SetAsideAndTell:
		return s.setAside(v)
	case host.Listen:
		s.setPhase(state.Starting, v.Why)
		s.store.Adopted.Wait(ctx, s.store.Adopted.Epoch(), retryPause/10)
		return nil
	case host.Abandon:
		return Abandoned{v.Why}
	case host.Retire:
		return s.retire(ctx, v.Why)
	default:
		return v.Why
	}
}

func (s *Supervisor) found(ctx context.Context, f host.Facts) error {
	staged := restore.Staged(s.store.Dir(), restore.Founding)
	if file, expected, err := s.store.Bundle.FoundingSnapshotFile().Read(); err != nil {
		return err
	} else if expected && !staged {
		return fmt.Errorf("the cluster is to be founded from %s, but there is no %s; run restore again with this data directory, or remove %s to found an empty one",
			file, restore.File(s.store.Dir(), restore.Founding), s.store.Bundle.FoundingSnapshotFile())
	}
	// A new token each time: with the same one, two foundings would get the same cluster ID.
	token := rand.Text()
	cluster, id, err := server.FoundingIDs(s.host(), token)
	if err != nil {
		return err
	}
	if err := s.store.SetRecord(f.RecordFounding(cluster, id, token, !staged)); err != nil {
		return err
	}
	fault.Point("founding")
	if staged {
		peer := api.URL(s.address, s.store.State().Config.Ports.Peer)
		return s.activateSnapshot(ctx, restore.Activation{Digest: restore.Founding, Token: token, PeerURL: peer, Revision: restore.Revision(0, fault.Now())})
	}
	return s.runMember(ctx, process.Launch{FoundingToken: token})
}

func (s *Supervisor) start(ctx context.Context, f host.Facts) error {
	if err := s.store.SetRecord(f.RecordStart().Succeeding(f.Record, fault.Now())); err != nil {
		return err
	}
	if err := version.Fits(fault.EtcdVersion(), f.Record.Etcd); err != nil {
		return fmt.Errorf("%w; put the binary or image that ran before back", err)
	}
	return s.runMember(ctx, process.Launch{})
}

func (s *Supervisor) setAside(v host.Verdict) error {
	setAside := s.store.Dir().SetAside
	if v.Action == host.SetAsideAndTell {
		setAside = s.store.Dir().SetAsideWithNotice
	}
	where, err := setAside(v.Why.Error(), time.Now())
	if err != nil {
		return fmt.Errorf("setting the data aside: %w", err)
	}
	klog.Warningf("The data has been set aside in %s: %s", where, v.Why)
	s.crashes = crashes{}
	return s.clearSetAsideRequest()
}

// clearSetAsideRequest makes "etcdpivot set-aside" count only once.
func (s *Supervisor) clearSetAsideRequest() error {
	// On a disk that is read-only or frozen, removing a file that is not there would fail or hang.
	if _, err := os.Lstat(string(s.store.Bundle.SetAsideFile())); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return os.Remove(string(s.store.Bundle.SetAsideFile()))
}

func (s *Supervisor) retire(ctx context.Context, why error) error {
	s.dropIdle()
	epoch := s.store.Adopted.Epoch()
	s.setPhase(state.Retired, why)
	if s.store.Name() != api.BootstrapName {
		s.store.Adopted.Wait(ctx, epoch, time.Minute)
		return nil
	}
	grace, cancel := context.WithTimeout(ctx, retireGrace)
	defer cancel()
	for !s.store.State().Installed && !s.store.Facts().RestoresHere() && s.store.Adopted.Wait(grace, epoch, retireGrace) {
		epoch = s.store.Adopted.Epoch()
	}
	// A recovery may have found the last copy of the data here.
	if s.store.Facts().RestoresHere() {
		return nil
	}
	record := s.store.Record()
	record.Retired = true
	if err := s.store.SetRecord(record); err != nil {
		return err
	}
	if err := s.erase(ctx); err != nil {
		klog.Warningf("The data in %s has not been erased: %v; run this command again, or wipe the disk", s.store.Dir().Data, err)
	}
	return ErrRetired
}

// erase deletes the bootstrap member's copy of the data, so that its machine can pass to other hands.
func (s *Supervisor) erase(ctx context.Context) error {
	f, dir := s.store.Facts(), s.store.Dir()
	if len(dir.CopiesOf(f.State.Cluster.ID)) > 0 {
		if err := s.cfg.ConfirmRemoval(ctx, f); err != nil {
			return err
		}
		fault.Point("erasing")
		if _, err := dir.Erase(f.State.Cluster.ID); err != nil {
			return err
		}
	}
	for _, kept := range dir.Copies() {
		klog.Warningf("%s may be the only copy of its data, and stays; delete it once you are sure", kept.Data)
	}
	return nil
}

// startRestored makes this host the first member of a restored cluster. Each part may be done again after a crash.
func (s *Supervisor) startRestored(ctx context.Context, f host.Facts) error {
	s.setPhase(state.Starting, nil)
	fault.Point("fenced")
	if err := s.store.SetRecord(f.RecordRestore()); err != nil {
		return err
	}
	d, r := f.State, f.State.Restore
	if r.Digest == "" && !restore.Staged(s.store.Dir(), restore.OwnData) {
		if _, err := process.CallIsolated(ctx, s.cfg.Log, process.Extract, s.store.Dir()); err != nil {
			const advice = "this is tried again, so make room if the disk is full, and only if the data is to blame, restore a snapshot"
			return fmt.Errorf("recovering from its data: %w; %s", err, s.SetAside().Cure(advice))
		}
		fault.Point("extracted")
	}
	why := fmt.Sprintf("the cluster was replaced by %s", d.Cluster.ID)
	return s.activateSnapshot(ctx, restore.Activation{Digest: r.Digest, Token: r.Token, PeerURL: api.URL(r.Address, d.Config.Ports.Peer), Revision: r.Revision, Why: why})
}

func (s *Supervisor) activateSnapshot(ctx context.Context, p restore.Activation) error {
	p.Dir, p.Name = s.store.Dir(), s.store.Name()
	if _, err := process.CallIsolated(ctx, s.cfg.Log, process.ActivateSnapshot, p); err != nil {
		return fmt.Errorf("restoring: %w", err)
	}
	fault.Point("planted")
	s.crashes = crashes{}
	s.cfg.ClusterChanged.Notify()
	return nil
}
