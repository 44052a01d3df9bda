package archive

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/backuptest"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/catalog"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/dbfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/snapshot"
)

func everyKey([]byte) bool { return true }

// churn makes random changes below /a/ and /b/, and archives them.
func (a *archived) churn(random *rand.Rand) (last int64) {
	for range 10 {
		key := fmt.Appendf(nil, "/%c/%d", 'a'+random.IntN(2), random.IntN(6))
		var err error
		if random.IntN(4) == 0 {
			_, err = a.etcd.DeleteRange(a.Context(), &pb.DeleteRangeRequest{Key: key, RangeEnd: append(key[:3:3], '6')})
		} else {
			_, err = a.etcd.Put(a.Context(), &pb.PutRequest{Key: key, Value: fmt.Append(nil, random.Int())})
		}
		a.must(err)
	}
	last = a.put("/b/last", 0)
	a.archiveUpTo(last)
	return last
}

func describeInto(lines *[]string) func(dbfile.Index) error {
	return func(index dbfile.Index) error {
		for _, key := range index.Keys() {
			kv, err := index.Get(key)
			if err != nil {
				return err
			}
			*lines = append(*lines, kv.String())
		}
		return nil
	}
}

func TestAReaderShowsWhatEtcdHadAndWhatARestoreWouldGive(t *testing.T) {
	a, random := newArchived(t), rand.New(rand.NewPCG(1, 2))
	points := []catalog.Point{{}}
	var last int64
	for round := range 4 {
		if round == 2 {
			_, err := SaveBase(t.Context(), a.stream(a.options().Origin), a, a.options())
			a.must(err)
		}
		points = append(points, catalog.Point{Time: time.Now()})
		last = a.churn(random)
	}
	for revision := range last {
		points = append(points, catalog.Point{Revision: revision + 1})
	}
	random.Shuffle(len(points), func(i, j int) { points[i], points[j] = points[j], points[i] })

	whole, compacting := Reader{}, Reader{journalLimit: 1}
	a.compareWithRestores(&whole, points)
	a.compareWithRestores(&compacting, points)
}

func (a *archived) compareWithRestores(reader *Reader, points []catalog.Point) {
	t, compacted := a.T, false
	belowA := func(key []byte) bool { return bytes.HasPrefix(key, []byte("/a/")) }
	reader.Library, reader.Filter = a.library(), Filter{Match: belowA}
	defer reader.Close()
	for _, point := range points {
		var read, restored, live []string
		got, err := reader.Seek(t.Context(), point, snapshot.OpenOptions{})
		a.must(err)
		compacted = compacted || reader.journal != nil && reader.journal.floor.revision > 0
		a.must(reader.View(belowA, describeInto(&read)))
		want, err := OpenAt(t.Context(), reader.Library, point, snapshot.OpenOptions{})
		a.must(err)
		a.must(want.View(nil, belowA, describeInto(&restored)))
		a.must(want.Close())
		had, err := a.etcd.Range(t.Context(), &pb.RangeRequest{Key: []byte("/"), RangeEnd: []byte("0"), Revision: got.Revision})
		a.must(err)
		for _, kv := range had.Kvs {
			if belowA(kv.Key) {
				live = append(live, kv.String())
			}
		}
		if !slices.Equal(read, live) || !slices.Equal(restored, live) {
			t.Errorf("%s: the reader has %q, a restore %q, and etcd had %q", point, read, restored, live)
		}
		if got.Revision != want.Revision || point.Revision > 0 && got.Revision != point.Revision || got.Keys != len(had.Kvs) {
			t.Errorf("%s: the reader says %+v, and a restore %+v", point, got, want.Contents)
		}
		if point.Revision == 0 && !reflect.DeepEqual(got.Replayed, want.Replayed) {
			t.Errorf("%s: the reader has replayed %+v, and a restore %+v", point, got.Replayed, want.Replayed)
		}
	}
	if compacted != (reader.journalLimit > 0) {
		t.Errorf("with a limit of %d, it is %t that the journal was compacted", reader.journalLimit, compacted)
	}
}

func TestAReaderReadsTheStoreOnlyOnceAndChangesNothingInIt(t *testing.T) {
	a, random := newArchived(t), rand.New(rand.NewPCG(3, 4))
	a.churn(random)
	last := a.churn(random)
	reader := Reader{Library: a.library(), Filter: Filter{Match: everyKey, KeysOnly: true}}
	defer reader.Close()
	base := reader.Library.Snapshots[0].Location
	before := backuptest.ReadFile(t, base)
	_, err := reader.Seek(t.Context(), catalog.Point{}, snapshot.OpenOptions{})
	a.must(err)
	if !bytes.Equal(before, backuptest.ReadFile(t, base)) {
		t.Error("the snapshot has been changed")
	}
	a.must(os.Rename(a.dir, filepath.Join(t.TempDir(), "gone")))
	for revision := last; revision > 0; revision-- {
		contents, err := reader.Seek(t.Context(), catalog.Point{Revision: revision}, snapshot.OpenOptions{})
		a.must(err)
		a.must(reader.View(everyKey, func(index dbfile.Index) error {
			if contents.Revision != revision || len(index.Keys()) != contents.Keys {
				t.Errorf("revision %d gives %+v, and the keys %q", revision, contents, index.Keys())
			}
			return nil
		}))
	}
}
