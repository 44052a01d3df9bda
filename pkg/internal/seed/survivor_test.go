package seed

import (
	"testing"
	"time"

	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"

	"github.com/etcdpivot/etcdpivot/pkg/internal/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
)

func TestLocateSeesPastTheCommitIndexAndRefusesAnEmptyLog(t *testing.T) {
	dir := datadir.Dir{Data: t.TempDir(), WALRoot: t.TempDir()}
	log, err := wal.Create(zap.NewNop(), dir.WAL(), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	if at, err := Locate(dir); err == nil {
		t.Errorf("a learner that has received nothing is at %+v", at)
	}
	entry := func(term, index uint64) *raftpb.Entry { return &raftpb.Entry{Term: &term, Index: &index} }
	if err := log.Save(&raftpb.HardState{Term: new(uint64(3)), Commit: new(uint64(1))}, []*raftpb.Entry{entry(1, 1), entry(2, 2)}); err != nil {
		t.Fatal(err)
	}
	if at, err := Locate(dir); err != nil || at != (plan.Position{Term: 2, Index: 2, Committed: 1}) {
		t.Errorf("got %+v, %v", at, err)
	}
}

func TestRevisionRisesEvenWhenNobodyRemembers(t *testing.T) {
	now := time.Now()
	first := Revision(0, now)
	if again := Revision(0, now.Add(time.Minute)); again <= first+60*10_000 {
		t.Errorf("a minute of heavy writes after %d would pass %d", first, again)
	}
	if got := Revision(first, now.Add(-time.Hour)); got <= first {
		t.Errorf("on a slow clock %d follows %d", got, first)
	}
}
