package snapshot

import (
	"bytes"
	"context"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	bolt "go.etcd.io/bbolt"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/storage/schema"

	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/backuptest"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/version"
)

func opened(t *testing.T, path string) *Snapshot {
	t.Helper()
	s, err := Open(t.Context(), path, OpenOptions{})
	must(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

// allRecords returns every record of a snapshot, by BUCKET/KEY.
func allRecords(t *testing.T, path string) map[string]string {
	t.Helper()
	db, err := bolt.Open(path, 0, &bolt.Options{ReadOnly: true})
	must(t, err)
	defer db.Close()
	records := map[string]string{}
	must(t, db.View(func(tx *bolt.Tx) error {
		return tx.ForEach(func(name []byte, bucket *bolt.Bucket) error {
			return bucket.ForEach(func(key, value []byte) error {
				records[string(name)+"/"+string(key)] = string(value)
				return nil
			})
		})
	}))
	return records
}

func TestConversionChangesOnlyWhatWouldStopStockEtcd(t *testing.T) {
	const cluster, storage, downgrade = "cluster/clusterVersion", "meta/storageVersion", "cluster/downgrade"
	e := backuptest.StartEtcd(t, 40)
	// The history that is compacted away leaves free pages, among which bbolt must choose the same each time.
	_, err := e.Server.DeleteRange(t.Context(), &pb.DeleteRangeRequest{Key: []byte("/key/1"), RangeEnd: []byte("/key/3")})
	must(t, err)
	_, err = e.Server.Compact(t.Context(), &pb.CompactionRequest{Revision: e.Server.KV().Rev(), Physical: true})
	must(t, err)
	_, err = e.Server.LeaseGrant(t.Context(), &pb.LeaseGrantRequest{TTL: 600})
	must(t, err)
	_, err = e.Server.Alarm(t.Context(), &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, MemberID: 1, Alarm: pb.AlarmType_NOSPACE})
	must(t, err)
	tx := e.Server.Backend().BatchTx()
	tx.LockOutsideApply()
	tx.UnsafePut(schema.Cluster, schema.ClusterClusterVersionKeyName, []byte("3.7.0"))
	tx.UnsafePut(schema.Meta, schema.MetaStorageVersionName, []byte("3.7.0"))
	tx.UnsafePut(schema.Cluster, schema.ClusterDowngradeKeyName, []byte(`{"target-version":"3.6.0","enabled":true}`))
	tx.Unlock()
	source := backuptest.WriteFile(t, "source.db", e.Snapshot(t))
	snapshot := opened(t, source)
	if !snapshot.Alarmed || !snapshot.Downgrading {
		t.Fatalf("the source lacks an alarm or a downgrade: %+v", snapshot.Contents)
	}

	for _, target := range stockVersions {
		want := allRecords(t, source)
		want[cluster], want[storage] = target.String()+".0", target.String()+".0"
		maps.DeleteFunc(want, func(key, _ string) bool {
			return key == downgrade || strings.HasPrefix(key, "alarm/") || key == storage && target.Minor == 5
		})
		c := Conversion{Etcd: target, Out: filepath.Join(t.TempDir(), "out.db")}
		// A repeat fails unless it arrives at the same bytes.
		for range 5 {
			converted, err := c.Write(t.Context(), snapshot)
			if must(t, err); converted.Contents != opened(t, c.Out).Contents || converted.SourceEtcd.String() != "3.7" {
				t.Errorf("%s: the result is described as %+v", target, converted)
			}
		}
		if got := allRecords(t, c.Out); !maps.Equal(got, want) {
			t.Errorf("%s: got %d records with the versions %q and %q, want %d", target, len(got), got[cluster], got[storage], len(want))
		}
		backuptest.Holds(t, filepath.Dir(c.Out), "out.db")
	}
}

func TestASnapshotThatIsOldEnoughIsCopiedAsItIs(t *testing.T) {
	for from, target := range map[string]version.Minor{"3.4.23": stockVersions[0], "3.5.21": stockVersions[2], "3.6.5": stockVersions[1]} {
		c := Conversion{Etcd: target, Out: filepath.Join(t.TempDir(), "out.db")}
		_, err := c.Write(t.Context(), opened(t, backuptest.WriteFile(t, "in.db", backuptest.Fixture(t, from))))
		if must(t, err); !bytes.Equal(backuptest.ReadFile(t, c.Out), backuptest.Fixture(t, from)) {
			t.Errorf("a snapshot of %s was changed for %s", from, target)
		}
	}
}

func TestAFailedConversionLeavesNothing(t *testing.T) {
	dir, source := t.TempDir(), backuptest.WriteFile(t, "in.db", backuptest.Fixture(t, "3.6.5"))
	free, err := datadir.Free(dir)
	must(t, err)
	snapshot, c := opened(t, source), Conversion{Etcd: stockVersions[0], Out: filepath.Join(dir, "out.db")}
	fails := func(ctx context.Context, c Conversion, s *Snapshot, words ...string) {
		t.Helper()
		_, err := c.Write(ctx, s)
		backuptest.FailsWith(t, err, words...)
		backuptest.Holds(t, dir)
	}
	crowded, huge := c, *snapshot
	crowded.Neighbours, huge.Size = []datadir.Dir{backuptest.NeighbourWith(t, free)}, 2*int64(free)
	fails(t.Context(), crowded, snapshot, crowded.Neighbours[0].Data, "another disk")
	fails(t.Context(), c, &huge, "free", "make room")

	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	interrupted := c
	interrupted.Progress = func(_, _ int64) { interrupt() }
	fails(ctx, interrupted, snapshot, "canceled")

	changed := backuptest.Fixture(t, "3.6.5")
	changed[len(changed)/2] ^= 1
	must(t, os.WriteFile(source, changed, 0o600))
	fails(t.Context(), c, snapshot, "SHA-256")
}
