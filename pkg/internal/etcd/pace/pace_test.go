package pace

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"go.etcd.io/etcd/server/v3/storage/backend"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/zap"

	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const fast, slow = 2 * time.Millisecond, 200 * time.Millisecond

// verdicts runs three members for that many seconds, and lists each change of a verdict as SECOND+MEMBER or SECOND-MEMBER.
func verdicts(t *testing.T, seconds int, sync func(second, member int) time.Duration) (changes string) {
	synctest.Test(t, func(*testing.T) {
		members := []*Tracker{NewTracker(25 * time.Millisecond), NewTracker(25 * time.Millisecond), NewTracker(25 * time.Millisecond)}
		for second := range seconds {
			for i, m := range members {
				before := m.WhySlow()
				m.Add(Sample{Log: sync(second, i)}, []state.Pace{members[(i+1)%3].Recent(), members[(i+2)%3].Recent()}, 2)
				if m.WhySlow() != before {
					changes += fmt.Sprint(" ", second, map[bool]string{true: "+", false: "-"}[before == ""], i)
				}
			}
			time.Sleep(Interval)
		}
	})
	return changes
}

func TestVerdicts(t *testing.T) {
	slowIf := func(is bool) time.Duration { return map[bool]time.Duration{true: slow, false: fast}[is] }
	for name, tc := range map[string]struct {
		sync func(second, member int) time.Duration
		want string
	}{
		"one is slow for a while":              {func(s, m int) time.Duration { return slowIf(m == 1 && s >= 20 && s < 60) }, " 28+1 92-1"},
		"one is slow again and again":          {func(s, m int) time.Duration { return slowIf(m == 1 && s%60 >= 20 && s%60 < 35) }, " 28+1 67-1 88+1"},
		"one stalls for a few seconds":         {func(s, m int) time.Duration { return slowIf(m == 1 && s%20 < 6) }, ""},
		"all are slow, one after another":      {func(s, m int) time.Duration { return slowIf(s >= 20+2*m && s < 60+2*m) }, ""},
		"two are slow":                         {func(_, m int) time.Duration { return slowIf(m > 0) }, ""},
		"one is slower, and still fast":        {func(_, m int) time.Duration { return fast + time.Duration(m/2)*20*time.Millisecond }, ""},
		"one is slow, and the others are idle": {func(_, m int) time.Duration { return time.Duration(m/2) * slow }, ""},
	} {
		if got := verdicts(t, 300, tc.sync); got != tc.want {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}
}

func TestDiskReadsEtcdsOwnMeasurements(t *testing.T) {
	disk := NewDisk()
	log, err := wal.Create(zap.NewNop(), t.TempDir()+"/wal", nil)
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	database := backend.NewDefaultBackend(zap.NewNop(), t.TempDir()+"/db")
	tx := database.BatchTx()
	tx.LockOutsideApply()
	tx.UnsafeCreateBucket(schema.Key)
	tx.Unlock()
	if err := database.Close(); err != nil {
		t.Fatal(err)
	}
	if first, second := disk.Sample(), disk.Sample(); first.Log == 0 || first.Database == 0 || second != (Sample{}) {
		t.Errorf("the samples are %+v and then %+v", first, second)
	}
}
