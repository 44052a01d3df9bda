package member

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	etcderrors "go.etcd.io/etcd/server/v3/etcdserver/errors"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.uber.org/zap"
	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/etcdconfig"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/scan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const (
	// compactKey is the key through which kube-apiservers agree on who compacts, and notify their caches.
	compactKey = "compact_rev_key"
	// ourCompactKey tells the other members that a revision in compactKey was ours.
	ourCompactKey = "/etcdpivot/compacted"

	byUs, byAPIServer, byOther = "etcdpivot", "kube-apiserver", "other"
)

func (s *space) read(ctx context.Context, key string) *mvccpb.KeyValue {
	resp, _ := s.etcd.Range(ctx, &pb.RangeRequest{Key: []byte(key), Serializable: true})
	if len(resp.GetKvs()) == 0 {
		return nil
	}
	return resp.Kvs[0]
}

func (s *space) compactor(ctx context.Context, revision int64) string {
	switch text := strconv.FormatInt(revision, 10); {
	case revision == s.own.Load() || string(s.read(ctx, ourCompactKey).GetValue()) == text:
		return byUs
	case string(s.read(ctx, compactKey).GetValue()) == text:
		return byAPIServer
	}
	return byOther
}

func put(key string, value []byte) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(key), Value: value}}}
}

// claimCompaction records a compaction as kube-apiserver does. It does not succeed if compactKey is no longer at that version.
func (m *member) claimCompaction(ctx context.Context, version, revision int64) (*pb.TxnResponse, error) {
	value := []byte(strconv.FormatInt(revision, 10))
	return m.etcd.Txn(ctx, &pb.TxnRequest{
		Compare: []*pb.Compare{{Key: []byte(compactKey), Target: pb.Compare_VERSION, TargetUnion: &pb.Compare_Version{Version: version}}},
		Success: []*pb.RequestOp{put(compactKey, value), put(ourCompactKey, value)},
	})
}

// restoreCompactKey recreates compactKey if needed, and reports whether clients may connect. A kube-apiserver that has
// seen the key panics if it disappears, as it does when a snapshot from before the first compaction is restored.
func (m *member) restoreCompactKey(ctx context.Context) bool {
	if m.policy.Load().Cluster.Generation == 0 || m.space.read(ctx, compactKey) != nil {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, proofLimit)
	defer cancel()
	_, err := m.claimCompaction(ctx, 0, m.etcd.KV().FirstRev())
	// Under an alarm kube-apiserver's own write is refused before it looks for the key.
	return err == nil || errors.Is(err, etcderrors.ErrNoSpace) || len(m.alarms()) > 0
}

// compact returns once the compaction is committed. Each member then deletes the old revisions in the background.
func (m *member) compact(ctx context.Context, req state.Fenced[int64]) error {
	return m.asLeader(req.Fence, func() error {
		claim, err := m.claimCompaction(ctx, m.space.read(ctx, compactKey).GetVersion(), req.Value)
		switch {
		case errors.Is(err, etcderrors.ErrNoSpace):
		// Compact without the claim: under NOSPACE no other compactor can make one either.
		case err != nil:
			return err
		case !claim.Succeeded:
			return fail.NotYet.Errorf("another compactor has just compacted")
		}
		m.space.own.Store(req.Value)
		if _, err = m.etcd.Compact(ctx, &pb.CompactionRequest{Revision: req.Value}); errors.Is(err, mvcc.ErrCompacted) {
			return nil
		}
		return err
	})
}

// compactionHook makes each compaction wait for a read-ahead, while it holds no lock yet. It goes on to read every old
// record under the lock that writes need, and would wait there for the disk once for each page.
func (c *child) compactionHook() etcdconfig.Hook {
	return etcdconfig.Hook{Level: zap.InfoLevel, Message: "compact tree index", Run: func() {
		// An etcd that is still starting has just read the whole file.
		if m := c.running.Load(); m != nil {
			_, done := m.beginScan(context.Background())
			done()
		}
	}}
}

func (m *member) alarms() (alarms []state.Alarm) {
	for _, a := range m.etcd.Alarms() {
		alarms = append(alarms, state.Alarm{Member: api.ID(a.MemberID), Kind: state.AlarmKind(a.Alarm.String())})
	}
	slices.SortFunc(alarms, func(a, b state.Alarm) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Member, b.Member))
	})
	return alarms
}

func (m *member) alarmed(kind state.AlarmKind) bool {
	return slices.ContainsFunc(m.alarms(), func(a state.Alarm) bool { return a.Kind == kind })
}

func (m *member) disarm(ctx context.Context, req state.Fenced[state.Alarm]) error {
	return m.asLeader(req.Fence, func() error {
		kind := pb.AlarmType(pb.AlarmType_value[string(req.Value.Kind)])
		_, err := m.etcd.Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_DEACTIVATE, MemberID: uint64(req.Value.Member), Alarm: kind})
		return err
	})
}

// defragCooldown is how long a defragmentation delays the next routine one. A failed one delays all others for as long.
const defragCooldown = 5 * time.Minute

// defragment starts a defragmentation and returns. A drained port stays closed until it is done, even if the drain expires.
func (m *member) defragment(_ context.Context, serial uint64) error {
	if !m.portMu.TryLock() {
		return fail.NotYet.Errorf("the member is busy")
	}
	compacted := m.spaceReport().Store.Compacted
	m.mu.Lock()
	defer m.mu.Unlock()
	otherVoter := func(other state.Member) bool { return !other.Learner && uint64(other.ID) != uint64(m.etcd.MemberID()) }
	if m.port != nil && slices.ContainsFunc(m.members(), otherVoter) {
		m.portMu.Unlock()
		return fail.Stale.Errorf("the drain has expired")
	}
	m.defrag.Running, m.defrag.Failure = true, ""
	m.clients.Snapshots.Cut.Notify()
	go func() {
		defer m.changed.Notify()
		defer m.portMu.Unlock()
		began, before := time.Now(), api.Size(m.etcd.Backend().Size())
		scan.Prefetch(context.Background(), m.space.dir.DB())
		err := m.etcd.Defragment()
		klog.InfoS("Defragmented", "from", before, "to", api.Size(m.etcd.Backend().Size()), "took", time.Since(began).Round(time.Millisecond), "err", err)
		m.mu.Lock()
		defer m.mu.Unlock()
		m.drainedUntil, m.defraggedAt, m.defraggedAfter = time.Time{}, time.Now(), compacted
		if m.defrag = (state.DefragState{Served: serial, DoneUnderAlarm: true, DoneRecently: true}); err != nil {
			m.defrag = state.DefragState{Failure: err.Error()}
		}
	}()
	return nil
}

func (m *member) defragState() state.DefragState {
	alarmed, compacted := m.alarmed(state.NoSpace), m.spaceReport().Store.Compacted
	m.mu.Lock()
	defer m.mu.Unlock()
	// What a later compaction has freed may not show in the sizes, because half-filled pages count as in use.
	m.defrag.DoneUnderAlarm = m.defrag.DoneUnderAlarm && alarmed && compacted == m.defraggedAfter
	if time.Since(m.defraggedAt) > defragCooldown {
		m.defrag.Failure, m.defrag.DoneRecently = "", false
	}
	return m.defrag
}
