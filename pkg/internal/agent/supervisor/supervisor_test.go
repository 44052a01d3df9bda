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
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/host"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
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
