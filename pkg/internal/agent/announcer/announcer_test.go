package announcer

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/agent/address"
	"github.com/etcdpivot/etcdpivot/pkg/internal/agent/internal/hosttest"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
)

func TestHostAnnouncesChangesAndItselfWhileNoLeaderPollsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := hosttest.New(t)
		reply := hosttest.Pinned(store, 7)
		var sent atomic.Int32
		a := &Announcer{Store: store, Address: &address.Tracker{Store: store}, Changed: &wake.Signal{}}
		a.Send = func(_ context.Context, to agentapi.Contact, _ state.Announcement) (state.ClusterState, error) {
			if to.Where == "127.0.0.1" {
				sent.Add(1)
			}
			return reply, nil
		}
		expect := func(when string, want int32) {
			t.Helper()
			if synctest.Wait(); sent.Load() != want {
				t.Fatalf("%s: %d announcements, want %d", when, sent.Load(), want)
			}
		}
		a.Polled()
		go a.Run(t.Context())
		expect("at the start", 1)
		if store.State().Version != 7 {
			t.Errorf("the reply's state was not adopted")
		}
		a.Changed.Notify()
		expect("after a change", 2)
		time.Sleep(unattendedAfter - time.Millisecond)
		expect("while a leader polls", 2)
		time.Sleep(2 * announceInterval)
		expect("once none does", 4)
	})
}
