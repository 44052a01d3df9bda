package restore

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	bolt "go.etcd.io/bbolt"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.uber.org/zap"

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/host"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// used returns the database of a real etcd with keys, a deletion, a lease, a role and an alarm, and its revision.
func used(t *testing.T) (path string, revision int64) {
	cfg := embed.NewConfig()
	cfg.Dir, cfg.UnsafeNoFsync, cfg.TickMs, cfg.ElectionMs = t.TempDir(), true, 10, 100
	cfg.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	cfg.ListenPeerUrls, cfg.ListenClientUrls = []url.URL{{Scheme: "http", Host: "127.0.0.1:0"}}, nil
	cfg.AdvertisePeerUrls, cfg.InitialCluster = cfg.ListenPeerUrls, "default=http://127.0.0.1:0"
	e, err := embed.StartEtcd(cfg)
	must(t, err)
	defer e.Close()
	<-e.Server.ReadyNotify()
	ctx, s := t.Context(), e.Server
	lease, err := s.LeaseGrant(ctx, &pb.LeaseGrantRequest{TTL: 3600})
	for n := 0; n < 300 && err == nil; n++ {
		_, err = s.Put(ctx, &pb.PutRequest{Key: fmt.Append(nil, n), Value: make([]byte, 100), Lease: lease.ID})
	}
	must(t, err)
	_, deleteErr := s.DeleteRange(ctx, &pb.DeleteRangeRequest{Key: []byte("7")})
	_, roleErr := s.RoleAdd(ctx, &pb.AuthRoleAddRequest{Name: "reader"})
	_, alarmErr := s.Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, MemberID: 1, Alarm: pb.AlarmType_NOSPACE})
	must(t, errors.Join(deleteErr, roleErr, alarmErr))
	return datadir.Dir{Data: cfg.Dir}.DB(), s.KV().Rev()
}

// records lists all that a database holds, and counts its alarms separately.
func records(t *testing.T, path string) (all []string, alarms int) {
	db, err := openDatabase(path)
	must(t, err)
	defer db.Close()
	must(t, db.View(func(tx *bolt.Tx) error {
		return tx.ForEach(func(name []byte, b *bolt.Bucket) error {
			all = append(all, string(name))
			return b.ForEach(func(key, value []byte) error {
				if string(name) == "alarm" {
					alarms++
				} else {
					all = append(all, fmt.Sprintf("%q=%q", key, value))
				}
				return nil
			})
		})
	}))
	return all, alarms
}

func TestActivationGivesWhatEtcdutlGivesButForTheAlarms(t *testing.T) {
	database, revision := used(t)
	p := Activation{Dir: datadir.Dir{Data: t.TempDir()}, Digest: "digest", Token: "token", Name: "cp-1", PeerURL: "https://10.0.0.11:2380", Revision: 5 * revisionGap}
	theirs := datadir.Dir{Data: filepath.Join(t.TempDir(), "data")}
	must(t, snapshot.NewV3(zap.NewNop()).Restore(p.config(database, revision, theirs)))

	data, err := os.ReadFile(database)
	must(t, errors.Join(err, atomicfile.Write(File(p.Dir, p.Digest), data, atomicfile.Secret)))
	must(t, ActivateSnapshot(p))

	want, alarmsKept := records(t, theirs.DB())
	got, alarms := records(t, p.Dir.DB())
	if diff := cmp.Diff(want, got); diff != "" || len(got) < 300 || alarmsKept != 1 || alarms != 0 {
		t.Errorf("of %d records, and %d alarms against %d:\n%s", len(got), alarms, alarmsKept, diff)
	}
	if ours, stock := p.Dir.Inspect(), theirs.Inspect(); ours.State != host.Intact || ours.Cluster != stock.Cluster || ours.Member != stock.Member {
		t.Errorf("got %+v, want %+v", ours, stock)
	}
	if err := ActivateSnapshot(p); err == nil || Staged(p.Dir, p.Digest) || p.Dir.Inspect().State != host.Intact {
		t.Errorf("without a staged snapshot it must change nothing, and fail: %v", err)
	}
}

func TestActivationTurnsOffAuthenticationAndADowngrade(t *testing.T) {
	database, _ := used(t)
	db, err := openDatabase(database)
	must(t, err)
	must(t, errors.Join(db.Update(func(tx *bolt.Tx) error {
		return errors.Join(
			tx.Bucket(schema.Auth.Name()).Put(schema.AuthEnabledKeyName, []byte{1}),
			tx.Bucket(schema.Cluster.Name()).Put(schema.ClusterDowngradeKeyName, []byte(`{"target-version":"3.6.0","enabled":true}`)),
		)
	}), db.Close()))
	p := Activation{Dir: datadir.Dir{Data: t.TempDir()}, Digest: OwnData, Token: "token", Name: "cp-1", PeerURL: "https://10.0.0.11:2380"}
	data, err := os.ReadFile(database)
	must(t, errors.Join(err, atomicfile.Write(File(p.Dir, p.Digest), data, atomicfile.Secret)))
	must(t, ActivateSnapshot(p))

	all, _ := records(t, p.Dir.DB())
	if got := strings.Join(all, " "); strings.Contains(got, "authEnabled") || strings.Contains(got, "downgrade") || !strings.Contains(got, `"reader"=`) {
		t.Errorf("want the role kept, and neither authentication nor a downgrade; got %.600s", got)
	}
}
