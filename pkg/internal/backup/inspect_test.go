package backup

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"google.golang.org/protobuf/proto"
)

const (
	samplePage = 1024
	sampleKeys = 50
)

// sampleDatabase has the same bytes each time, which a running etcd's has not. Its keys hang from a branch page.
func sampleDatabase(t testing.TB) (database []byte, branch uint64) {
	path := filepath.Join(t.TempDir(), "db")
	db, err := bolt.Open(path, 0o600, &bolt.Options{PageSize: samplePage, NoSync: true})
	must(t, err)
	must(t, db.Update(func(tx *bolt.Tx) error {
		keys, err := tx.CreateBucket(schema.Key.Name())
		must(t, err)
		for i := range int64(sampleKeys) {
			record, err := proto.Marshal(&mvccpb.KeyValue{Key: fmt.Append(nil, "/key/", i), Value: []byte("value")})
			must(t, errors.Join(err, keys.Put(mvcc.RevToBytes(mvcc.Revision{Main: i + 2}, mvcc.NewRevBytes()), record)))
		}
		meta, err := tx.CreateBucket(schema.Meta.Name())
		must(t, err)
		return meta.Put(schema.MetaTermKeyName, make([]byte, 8))
	}))
	var size int64
	must(t, db.View(func(tx *bolt.Tx) error {
		size, branch = tx.Size(), uint64(tx.Bucket(schema.Key.Name()).RootPage())
		return nil
	}))
	must(t, db.Close())
	database, err = os.ReadFile(path)
	must(t, err)
	return database[:size], branch
}

func inspectBytes(t *testing.T, database []byte) (Contents, error) {
	file, err := unnamedFile()
	must(t, err)
	defer file.Close()
	_, err = file.Write(database)
	must(t, err)
	return inspect(file, int64(len(database)))
}

func TestPagesThatLeadInACircleAreRefused(t *testing.T) {
	sound, branch := sampleDatabase(t)
	for name, harm := range map[string]func([]byte){
		"a branch": func(b []byte) { binary.NativeEndian.PutUint64(b[branch*samplePage+pageHeaderLen+8:], branch) },
		// A bucket this small has its page behind its name and a header of 16 bytes. As a branch, it leads to itself.
		"a bucket within its parent": func(b []byte) {
			page := b[bytes.Index(b, schema.Meta.Name())+len(schema.Meta.Name())+16:]
			binary.NativeEndian.PutUint16(page[8:], branchPage)
			clear(page[pageHeaderLen:][:branchElementLen])
		},
	} {
		t.Run(name, func(t *testing.T) {
			damaged := bytes.Clone(sound)
			harm(damaged)
			_, err := inspectBytes(t, damaged)
			failsWith(t, err, "do not form a tree", "use another snapshot")
		})
	}
}

// The hash covers a database as it was, damage and all. Whatever that is, the index is read or refused.
func FuzzInspect(f *testing.F) {
	sound, _ := sampleDatabase(f)
	for at := 0; at < len(sound); at += samplePage {
		f.Add(uint16(at+8), []byte{1})
	}
	f.Add(uint16(0), []byte{})
	f.Fuzz(func(t *testing.T, at uint16, patch []byte) {
		damaged := bytes.Clone(sound)
		copy(damaged[int(at)%len(sound):], patch)
		got, err := inspectBytes(t, damaged)
		if err != nil {
			failsWith(t, err, "use another snapshot")
		}
		if bytes.Equal(damaged, sound) && got.Keys != sampleKeys {
			t.Errorf("the sound database holds %+v: %v", got, err)
		}
	})
}
