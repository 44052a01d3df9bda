package dbfile

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"google.golang.org/protobuf/proto"

	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/backuptest"
)

func inspectBytes(t *testing.T, database []byte) (Contents, error) {
	file, err := os.Open(backuptest.WriteFile(t, "db", database))
	must(t, err)
	defer file.Close()
	return Inspect(file, int64(len(database)))
}

func TestPagesThatLeadInACircleAreRefused(t *testing.T) {
	valid, branch := backuptest.SampleDatabase(t)
	for name, harm := range map[string]func([]byte){
		"a branch": func(b []byte) {
			binary.NativeEndian.PutUint64(b[branch*backuptest.SamplePage+pageHeaderLen+8:], branch)
		},
		// A bucket this small has its page behind its name and a header of 16 bytes. As a branch, it leads to itself.
		"a bucket within its parent": func(b []byte) {
			page := b[bytes.Index(b, schema.Meta.Name())+len(schema.Meta.Name())+16:]
			binary.NativeEndian.PutUint16(page[8:], branchPage)
			clear(page[pageHeaderLen:][:elementLen])
		},
	} {
		t.Run(name, func(t *testing.T) {
			damaged := bytes.Clone(valid)
			harm(damaged)
			_, err := inspectBytes(t, damaged)
			backuptest.FailsWith(t, err, "do not form a tree", "use another snapshot")
		})
	}
}

// The hash covers a database as it was, damage and all. Whatever that is, it is refused, or else bbolt
// and etcd's decoders can read all of it, and write to it.
func FuzzInspect(f *testing.F) {
	valid, _ := backuptest.SampleDatabase(f)
	for at := 0; at < len(valid); at += backuptest.SamplePage {
		for _, field := range []int{0, 8, 10, 12, 16, 20, 24, 28, backuptest.SamplePage / 2} {
			f.Add(uint16(at+field), []byte{1})
		}
	}
	f.Add(uint16(0), []byte{})
	f.Fuzz(func(t *testing.T, at uint16, patch []byte) {
		damaged := bytes.Clone(valid)
		copy(damaged[int(at)%len(valid):], patch)
		got, err := inspectBytes(t, damaged)
		if err != nil {
			backuptest.FailsWith(t, err, "use another snapshot")
		} else {
			useAsEtcdWould(t, damaged, got)
		}
		if bytes.Equal(damaged, valid) && got.Keys != backuptest.SampleKeys {
			t.Errorf("the sound database holds %+v: %v", got, err)
		}
	})
}

func useAsEtcdWould(t *testing.T, database []byte, contents Contents) {
	db, err := bolt.Open(backuptest.WriteFile(t, "db", database), 0o600, &bolt.Options{NoSync: true, NoGrowSync: true, NoFreelistSync: true})
	must(t, err)
	defer db.Close()
	live := map[string]bool{}
	must(t, db.Update(func(tx *bolt.Tx) error {
		keys := tx.Bucket(schema.Key.Name())
		must(t, keys.ForEach(func(revision, record []byte) error {
			var kv mvccpb.KeyValue
			must(t, proto.Unmarshal(record, &kv))
			if live[string(kv.Key)] = true; mvcc.IsTombstone(revision) || len(record) == 0 {
				delete(live, string(kv.Key))
			}
			if main := mvcc.BytesToRev(revision).Main; main > contents.Revision {
				t.Errorf("revision %d was missed", main)
			}
			return nil
		}))
		return keys.Put(mvcc.RevToBytes(mvcc.Revision{Main: contents.Revision + 1}, mvcc.NewRevBytes()), nil)
	}))
	must(t, db.View(func(tx *bolt.Tx) error {
		// A page that nothing refers to only wastes room.
		for err := range tx.Check() {
			if !strings.Contains(err.Error(), "unreachable unfreed") {
				t.Error(err)
			}
		}
		return nil
	}))
	if len(live) != contents.Keys {
		t.Errorf("bbolt finds %d keys, and inspect %d", len(live), contents.Keys)
	}
}

// edited returns a stock etcd's database after a change that bbolt itself has made.
func edited(t *testing.T, change func(*bolt.Tx) error) []byte {
	snapshot := backuptest.Fixture(t, "3.6.5")
	path := backuptest.WriteFile(t, "db", snapshot[:len(snapshot)-sha256.Size])
	db, err := bolt.Open(path, 0o600, &bolt.Options{NoSync: true})
	must(t, err)
	must(t, errors.Join(db.Update(change), db.Close()))
	return backuptest.ReadFile(t, path)
}

func TestARecordThatWouldCrashEtcdIsRefused(t *testing.T) {
	const revision, garbage = "\x00\x00\x00\x00\x00\x00\x00\x09_\x00\x00\x00\x00\x00\x00\x00\x00", "\xff\xff"
	for _, c := range []struct{ bucket, key, value string }{
		{"key", revision, "\x0a\x01k\x2a\x7fshort value"},
		{"key", strings.Replace(revision, "_", "-", 1), "\x0a\x01k"},
		{"key", "\x7f\xff\xff\xff\xff\xff\xff\xff" + revision[8:], "\x0a\x01k"},
		{"lease", "12345678", garbage},
		{"meta", "finishedCompactRev", "short"},
		{"meta", "term", "short"},
		{"meta", "confState", garbage},
		{"cluster", "clusterVersion", "three"},
		{"auth", "authRevision", "short"},
		{"authUsers", "root", garbage},
		{"authRoles", "root", garbage},
	} {
		_, err := inspectBytes(t, edited(t, func(tx *bolt.Tx) error { return tx.Bucket([]byte(c.bucket)).Put([]byte(c.key), []byte(c.value)) }))
		if err == nil || !strings.Contains(err.Error(), "its database is damaged") {
			t.Errorf("%q: got %v", c, err)
		}
	}
}

func TestPagesThatWouldCrashBoltAreRefused(t *testing.T) {
	valid, branch := backuptest.SampleDatabase(t)
	first := binary.NativeEndian.Uint64(valid[branch*backuptest.SamplePage+pageHeaderLen+8:])
	for name, harm := range map[string]func(leaf []byte){
		"a page runs into the next":   func(leaf []byte) { leaf[12] = 1 },
		"a value leaves its page":     func(leaf []byte) { binary.NativeEndian.PutUint32(leaf[pageHeaderLen+12:], backuptest.SamplePage) },
		"a key is out of order":       func(leaf []byte) { leaf[bytes.IndexByte(leaf[256:], '_')+256-2] = 1 },
		"a record is called a bucket": func(leaf []byte) { leaf[pageHeaderLen] = 1 },
	} {
		damaged := bytes.Clone(valid)
		harm(damaged[first*backuptest.SamplePage:])
		if _, err := inspectBytes(t, damaged); err == nil || !strings.Contains(err.Error(), "its database is damaged") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

// The checks must be no stricter than bbolt's own habits, or a good backup would be refused.
func TestADatabaseThatHasGrownAndShrunkIsAccepted(t *testing.T) {
	random, path := rand.New(rand.NewPCG(1, 1)), filepath.Join(t.TempDir(), "db")
	var stored [][]byte
	for round := range 40 {
		db, err := bolt.Open(path, 0o600, &bolt.Options{PageSize: backuptest.SamplePage, NoSync: true, NoGrowSync: true, NoFreelistSync: round%2 == 0})
		must(t, err)
		must(t, errors.Join(db.Update(func(tx *bolt.Tx) error {
			_, err := tx.CreateBucketIfNotExists(schema.Meta.Name())
			must(t, err)
			keys, err := tx.CreateBucketIfNotExists(schema.Key.Name())
			must(t, err)
			for sub := range random.Int64N(1000) {
				revision := mvcc.RevToBytes(mvcc.Revision{Main: int64(round) + 2, Sub: sub}, mvcc.NewRevBytes())
				record, err := proto.Marshal(&mvccpb.KeyValue{Key: revision, Value: make([]byte, random.IntN(1<<random.IntN(12)))})
				must(t, errors.Join(err, keys.Put(revision, record)))
				stored = append(stored, revision)
			}
			share := random.IntN(11)
			stored = slices.DeleteFunc(stored, func(revision []byte) bool { return random.IntN(10) < share && keys.Delete(revision) == nil })
			return nil
		}), db.Close()))
		if got, err := inspectBytes(t, backuptest.ReadFile(t, path)); err != nil || got.Keys != len(stored) {
			t.Fatalf("round %d: got %d keys, %v; want %d", round, got.Keys, err, len(stored))
		}
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
