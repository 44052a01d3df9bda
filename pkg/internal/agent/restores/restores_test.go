package restores

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/agent/internal/hosttest"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/restore"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

func TestRestoreBeginsOnlyWhileItsSnapshotIsStaged(t *testing.T) {
	store, addr := hosttest.New(t), netip.MustParseAddr("127.0.0.2")
	hosttest.Must(t, store.Confirm(hosttest.Pinned(store, 1)))
	h := &Handler{Store: store, AddressUnder: func(api.Cluster) (netip.Addr, error) { return addr, nil }}
	sum := sha256.Sum256([]byte("a database"))
	content, digest := "a database"+string(sum[:]), hex.EncodeToString(sum[:])
	stage := func() { hosttest.Must(t, h.stage(digest, int64(len(content)), strings.NewReader(content))) }
	d := store.State().Restored(state.Restore{Host: store.Name(), Address: addr, Digest: digest}, 2, time.Now())

	stage()
	h.ClearStaged()
	if err := h.begin(t.Context(), state.RestoreRequest{ClusterState: d}); !strings.Contains(fmt.Sprint(err), "no longer staged") {
		t.Errorf("after a member's start has cleared the snapshot: %v", err)
	}
	stage()
	hosttest.Must(t, h.begin(t.Context(), state.RestoreRequest{ClusterState: d}))
	if h.ClearStaged(); !restore.Staged(store.Dir(), digest) {
		t.Error("the snapshot of a restore that has begun was cleared")
	}
}

func TestRoomIsCheckedAgainAfterTheTrimming(t *testing.T) {
	const full = "the disk is full"
	for _, tc := range []struct {
		name          string
		before, after bool
		trimming      error
		waits         int
		want          string
	}{
		{"there is room", true, true, nil, 0, "<nil>"},
		{"the trimming makes room", false, true, nil, 1, "<nil>"},
		{"it frees too little", false, false, nil, 1, full},
		{"it has freed enough so far", false, true, context.DeadlineExceeded, 1, "<nil>"},
		{"it takes too long", false, false, context.DeadlineExceeded, 1, full + ". That data is still being trimmed, so first try again in a minute"},
	} {
		fits, waits := tc.before, 0
		h := &Handler{AwaitTrimming: func(context.Context) error {
			fits, waits = tc.after, waits+1
			return tc.trimming
		}}
		err := h.awaitRoom(t.Context(), func() error {
			if fits {
				return nil
			}
			return errors.New(full)
		})
		if fmt.Sprint(err) != tc.want || waits != tc.waits {
			t.Errorf("%s: got %v after %d waits", tc.name, err, waits)
		}
	}
}

func TestHostWithoutDataHasNoPosition(t *testing.T) {
	h := &Handler{Store: hosttest.New(t), Member: func() (rpc.Conn, error) { return rpc.Conn{}, errors.New("no member runs") }}
	if at, err := h.locate(t.Context(), rpc.None{}); err != nil || at.Host != "cp-2" || at.Problem != "it has no data" {
		t.Errorf("got %+v, %v", at, err)
	}
}
