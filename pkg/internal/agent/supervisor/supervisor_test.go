package supervisor

import (
	"context"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/agent/internal/hosttest"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/host"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/version"
)

// A host that has lost its log must not come back under its old ID, and must say why it waits.
func TestFormerMemberWithoutDataWaitsAndThenFollowsItsRevocation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := hosttest.New(t)
		store.Adopt(hosttest.Pinned(store, 1))
		hosttest.Must(t, store.SetRecord(state.Record{Cluster: hosttest.Cluster, MemberID: 5}))
		var revoked atomic.Bool
		s := New(Config{Store: store, Changed: func() {}, ClusterChanged: &wake.Signal{}, Survey: func(_ context.Context, f host.Facts) host.Facts {
			f.Revoked = revoked.Load()
			return f
		}})
		if s.Status().Decided {
			t.Error("it has decided before it has looked")
		}
		go func() { _ = s.Run(t.Context(), netip.MustParseAddr("127.0.0.2")) }()
		synctest.Wait()
		if got := s.Status(); got.Phase != state.Blocked || !strings.Contains(got.WhyNotReady(), "if its disk is not mounted, mount it") {
			t.Errorf("got %+v", got)
		}
		if _, err := s.Member(); !fail.NotYet.Is(err) {
			t.Errorf("Member returned %v", err)
		}
		revoked.Store(true)
		time.Sleep(2 * retryPause)
		if got := s.Status(); got.Phase != state.Retired {
			t.Errorf("once revoked: %+v", got)
		}
	})
}

// A restored snapshot keeps its old version until the leader raises it, and a new cluster may begin at 3.0.
func TestNotedEtcdVersionNeverRefusesTheBinaryThatRanTheData(t *testing.T) {
	ours, err := version.ParseMinor(fault.EtcdVersion())
	hosttest.Must(t, err)
	previous := version.Minor{Major: ours.Major, Minor: ours.Minor - 1}
	for agreed, want := range map[string]string{"3.0": "", "3.4": "", previous.String(): previous.String(), ours.String(): ours.String()} {
		store := hosttest.New(t)
		s := New(Config{Store: store, Changed: func() {}})
		s.setMember(nil, process.State{Version: agreed, Fresh: true})
		s.noteMember()
		if got := store.Record().Etcd; got != want {
			t.Errorf("with the cluster at %s, the record has %q, want %q", agreed, got, want)
		}
	}
}
