package server

import (
	"context"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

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
	m.snapshots.cut.Notify()
	go func() {
		defer m.changed.Notify()
		defer m.portMu.Unlock()
		began, before := time.Now(), api.Size(m.etcd.Backend().Size())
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
