package archive

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/etcd/server/v3/lease/leasepb"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/goleak"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/backuptest"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/catalog"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/changes"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/dbfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/snapshot"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/store"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/etcdconfig"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// archived is a real etcd whose archiver the test starts when it is ready.
type archived struct {
	*testing.T
	etcd *etcdserver.EtcdServer
	dir  string
	// skew is added to the member's hashes.
	skew uint64
}

func (a *archived) Changes(_ context.Context, from int64) (state.Changes, error) {
	return changes.Read(a.etcd, from)
}

func (a *archived) Hash(ctx context.Context, revision int64) (uint64, error) {
	sum, err := changes.Hash(ctx, a.etcd, revision)
	return sum + a.skew, err
}

func (a *archived) Holds(_ context.Context, tip state.Tip) (bool, error) {
	return changes.Holds(a.etcd, tip), nil
}

func (a *archived) options() backup.Options {
	shelf := backup.Shelf{Store: a.dir, Origin: state.Origin{Cluster: "c", Lineage: 1, ID: 1}}
	return backup.Options{Shelf: shelf, Reason: catalog.Schedule, Compress: true, Policy: catalog.Policy{Interval: time.Millisecond}}
}

func (a *archived) library() backup.Library {
	shelf := a.options().Shelf
	library, err := backup.OpenLibrary(shelf)
	a.must(err)
	a.Cleanup(library.Close)
	library, err = library.Browse(a.Context(), shelf.Origin)
	a.must(err)
	return library
}

func (a *archived) openAt(revision int64) (*snapshot.Snapshot, error) {
	return OpenAt(a.Context(), a.library(), catalog.Point{Revision: revision}, snapshot.OpenOptions{})
}

// stream is a snapshot as a member of that origin sends it.
func (a *archived) stream(origin state.Origin) backup.Source {
	return func(context.Context) (backup.Stream, error) {
		label := backup.Label{Origin: dbfile.Stamp(a.etcd.Backend(), origin, api.ID(a.etcd.MemberID())), Tip: changes.TipAt(a.etcd, 0)}
		snapshot := a.etcd.Backend().Snapshot()
		defer snapshot.Close()
		file, err := os.CreateTemp(a.TempDir(), "")
		a.must(err)
		_, err = snapshot.WriteTo(file)
		size, sealErr := dbfile.Seal(file, snapshot.Size())
		_, seekErr := file.Seek(0, io.SeekStart)
		return backup.Stream{ReadCloser: file, Size: size, Label: label}, errors.Join(err, sealErr, seekErr)
	}
}

func (a *archived) must(err error) {
	a.Helper()
	if err != nil {
		a.Fatal(err)
	}
}

// newArchived has saved a base.
func newArchived(t *testing.T) *archived {
	t.Parallel()
	return anotherArchived(t)
}

func anotherArchived(t *testing.T) *archived {
	cfg := etcdconfig.New(datadir.Dir{Data: t.TempDir()}, state.Settings{Quota: api.GiB}, zap.NewNop())
	cfg.ClusterState = embed.ClusterStateFlagNew
	etcd, err := embed.StartEtcd(cfg)
	a := &archived{T: t, dir: t.TempDir()}
	a.must(err)
	t.Cleanup(etcd.Close)
	a.etcd = etcd.Server
	<-a.etcd.ReadyNotify()
	_, err = SaveBase(t.Context(), a.stream(a.options().Origin), a, a.options())
	a.must(err)
	return a
}

func (a *archived) put(key string, lease int64) int64 {
	reply, err := a.etcd.Put(a.Context(), &pb.PutRequest{Key: []byte(key), Lease: lease})
	a.must(err)
	return reply.Header.Revision
}

// writeOnce forbids overwriting and deleting, and loses the reply to the first write.
type writeOnce struct {
	store.Store
	written map[string]bool
}

func (w writeOnce) Write(ctx context.Context, name string, content []byte) error {
	if w.written[name] {
		return fs.ErrPermission
	}
	err := w.Store.Write(ctx, name, content)
	if w.written[name] = true; len(w.written) == 1 {
		return io.ErrUnexpectedEOF
	}
	return err
}

func (writeOnce) Remove(context.Context, string) error { return fs.ErrPermission }

// archiveUpTo runs an archiver on a store that is written once.
func (a *archived) archiveUpTo(revision int64) {
	archiver, err := NewArchiver(a, a.options())
	a.must(err)
	archiver.store = writeOnce{archiver.store, map[string]bool{}}
	ctx, stop := context.WithCancel(a.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() { archiver.Run(ctx) })
	for archiver.State(0).Revision < revision {
		time.Sleep(10 * time.Millisecond)
	}
}

func TestALeaseThatEndedBeforeItWasReadGetsAShortTTL(t *testing.T) {
	a := newArchived(t)
	for _, id := range []int64{1, 2} {
		_, err := a.etcd.LeaseGrant(t.Context(), &pb.LeaseGrantRequest{ID: id, TTL: 5000})
		a.must(err)
	}
	a.put("a", 1)
	both := a.put("b", 2)
	_, err := a.etcd.LeaseRevoke(t.Context(), &pb.LeaseRevokeRequest{ID: 1})
	a.must(err)
	a.archiveUpTo(both + 1)

	snapshot, err := a.openAt(both)
	a.must(err)
	defer snapshot.Close()
	data, err := io.ReadAll(snapshot.Reader())
	a.must(err)
	ttls := map[int64]int64{}
	db, err := bolt.Open(backuptest.WriteFile(t, "db", data), 0, &bolt.Options{ReadOnly: true})
	a.must(err)
	defer db.Close()
	err = db.View(func(tx *bolt.Tx) error {
		return tx.Bucket(schema.Lease.Name()).ForEach(func(_, value []byte) error {
			var lease leasepb.Lease
			err := proto.Unmarshal(value, &lease)
			ttls[lease.ID] = lease.TTL
			return err
		})
	})
	if err != nil || snapshot.Keys != 2 || snapshot.Revision != both || ttls[1] != shortTTL || ttls[2] != 5000 {
		t.Errorf("it has %+v, and the TTLs %v (%v)", snapshot.Contents, ttls, err)
	}
}

func TestAReplayThatDiffersFromTheLiveClusterIsRefused(t *testing.T) {
	a := newArchived(t)
	a.skew = 1
	first := a.put("a", 0)
	// A hash that is not ready in time goes with the next segment, so there may have to be several.
	for {
		a.archiveUpTo(a.put("b", 0))
		reader := Reader{Library: a.library(), Filter: Filter{Match: everyKey}}
		_, readErr := reader.Seek(t.Context(), catalog.Point{Revision: first}, snapshot.OpenOptions{})
		reader.Close()
		snapshot, err := a.openAt(first)
		if fmt.Sprint(readErr) != fmt.Sprint(err) {
			t.Fatalf("a reader says %v, and a restore %v", readErr, err)
		}
		if fail.Unsafe.Is(err) && strings.Contains(err.Error(), "that the live cluster had") {
			return
		}
		if a.must(err); snapshot.Replayed.Confirmed != 0 {
			t.Fatalf("a wrong hash has confirmed revision %d", snapshot.Replayed.Confirmed)
		}
		a.must(snapshot.Close())
	}
}

func TestADeletionOfManyKeysLeavesNoGap(t *testing.T) {
	a := newArchived(t)
	// Together these keys are more than any limit on a usual segment or reply.
	for i := range 40 {
		a.put(fmt.Sprintf("/%d/%0*d", i, 1<<20, 0), 0)
	}
	deleted, err := a.etcd.DeleteRange(t.Context(), &pb.DeleteRangeRequest{Key: []byte("/"), RangeEnd: []byte("0")})
	a.must(err)
	a.archiveUpTo(a.put("after", 0))
	snapshot, err := a.openAt(deleted.Header.Revision + 1)
	a.must(err)
	defer snapshot.Close()
	if snapshot.Keys != 1 {
		t.Errorf("it has %d keys", snapshot.Keys)
	}
}

func TestAForkIsFoundWhetherOrNotTheClusterHasCaughtUp(t *testing.T) {
	lost, reverted := newArchived(t), anotherArchived(t)
	lost.archiveUpTo(lost.put("lost", 0))
	library := lost.library()
	finds := func(member Member, timeline int, want bool) {
		t.Helper()
		fork, err := FindFork(t.Context(), library.Catalog, state.Origin{Timeline: timeline}, member)
		if err != nil || (fork != nil) != want || want && fork.Next != 1 {
			t.Errorf("it finds %+v (%v)", fork, err)
		}
	}
	finds(lost, 0, false)
	finds(reverted, 0, true)
	reverted.put("other", 0)
	reverted.put("other", 0)
	finds(reverted, 0, true)
	finds(reverted, 1, false)
}

func TestMain(m *testing.M) {
	wal.SegmentSizeBytes = 1 << 20
	goleak.VerifyTestMain(m)
}
