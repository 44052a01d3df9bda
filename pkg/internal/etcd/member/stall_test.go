package member

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state/timing"
)

func TestWhenAStalledMemberSendsItsClientsAway(t *testing.T) {
	// Each character is a look. The member has moved at "+". Otherwise another member serves at "s", and none does at ".".
	for looks, want := range map[string]int{
		"+ssssssssssss":         9,
		"+ssssssss+ssssssss+":   -1,
		"+....................": -1,
		"+............sss+":     -1,
		"+.....sss.sss.ssss":    17,
	} {
		s, at, got := stall{}, position{}, -1
		for i, look := range looks {
			if look == '+' {
				at.applied++
			}
			if s.look(at, func() bool { return look != '.' }) {
				got = i
				break
			}
		}
		if got != want {
			t.Errorf("%s: they leave at look %d, want %d", looks, got, want)
		}
	}
}

func TestAStrainIsNamedByItsEvidence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := make(chan struct{})
		s := &strain{profile: timing.Of(""), syncDisk: func() { <-disk }}
		after := func(what string, looks int, late time.Duration, applied, committed uint64, want state.Strain) {
			t.Helper()
			for range looks {
				time.Sleep(250*time.Millisecond + late)
				s.look(late, applied, committed)
			}
			if got := s.cause(true); got != want {
				t.Errorf("%s: got %q, want %q", what, got, want)
			}
		}
		after("a busy machine", 100, 30*time.Millisecond, 1, 1, "")
		after("a starved one", 4, 200*time.Millisecond, 1, 1, state.StrainCPU)
		after("its end", 8, 0, 1, 1, "")
		after("a write under way", 1, 0, 1, 2, "")
		after("a long one", 1, 0, 1, 2, state.StrainApply)
		s.tryDisk()
		after("a sync that hangs", 6, 0, 1, 2, state.StrainDisk)
		close(disk)
		after("its return", 1, 0, 2, 2, "")
	})
}
