package backup

import (
	"bytes"
	"crypto/sha256"
	"os"
	"path/filepath"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

func TestContentsAreThoseOfTheLatestRevision(t *testing.T) {
	e := startEtcd(t, 5)
	_, err := e.Server.Put(t.Context(), &pb.PutRequest{Key: []byte("/key/0")})
	must(t, err)
	deleted, err := e.Server.DeleteRange(t.Context(), &pb.DeleteRangeRequest{Key: []byte("/key/1")})
	must(t, err)
	check := func() {
		t.Helper()
		contents, err := Verify(t.Context(), writeFile(t, "by-etcdctl.db", e.snapshot(t)), nil, nil)
		must(t, err)
		if contents.Keys != 4 || contents.Revision != deleted.Header.Revision || !contents.Taken.IsZero() {
			t.Errorf("got %+v, want 4 keys at revision %d and no time", contents, deleted.Header.Revision)
		}
	}
	check()
	_, err = e.Server.Compact(t.Context(), &pb.CompactionRequest{Revision: deleted.Header.Revision, Physical: true})
	must(t, err)
	check()
}

func TestDamageToAnyFormIsAnErrorAndWritesNothing(t *testing.T) {
	snapshot := startEtcd(t, 20).snapshot(t)
	recipient, identity := newKey(t)
	for _, opts := range []Options{{}, {Compress: true}, {Recipients: []string{recipient}}, {Compress: true, Recipients: []string{recipient}}} {
		opts.Cluster = "prod"
		info, err := Save(t.Context(), t.TempDir(), replay(snapshot), opts)
		must(t, err)
		whole, out := readFile(t, info.Location), t.TempDir()
		// The name says nothing of the form.
		_, err = Verify(t.Context(), writeFile(t, "renamed", whole), []string{identity}, nil)
		must(t, err)
		for _, at := range []int{0, 3, 17, 100, 4096, len(whole) / 2, len(whole) - sha256.Size, len(whole) - 1} {
			flipped := bytes.Clone(whole)
			flipped[at] ^= 0x40
			for _, bad := range [][]byte{whole[:at], flipped} {
				t.Setenv("TMPDIR", out)
				_, err := Open(t.Context(), writeFile(t, "bad", bad), []string{identity}, nil)
				failsWith(t, err, "bad: it", "; ")
				holds(t, out)
			}
		}
	}
}

func TestADatabaseDamagedBeforeItWasHashedIsAnError(t *testing.T) {
	snapshot := startEtcd(t, 20).snapshot(t)
	database, metaPages := snapshot[:len(snapshot)-sha256.Size], 2*os.Getpagesize()
	scribbled := append(bytes.Clone(database[:metaPages]), bytes.Repeat([]byte{0xa5}, len(database)-metaPages)...)
	for _, bad := range [][]byte{scribbled, database[:2*metaPages], database[:sector]} {
		sum := sha256.Sum256(bad)
		_, err := Verify(t.Context(), writeFile(t, "bad", append(bytes.Clone(bad), sum[:]...)), nil, nil)
		failsWith(t, err, "its database is damaged")
	}
}

func TestOpenRefusals(t *testing.T) {
	e := startEtcd(t, 1)
	recipient, identity := newKey(t)
	_, wrong := newKey(t)
	secret := strings.TrimSpace(string(readFile(t, identity)))
	dir := t.TempDir()
	info, err := Save(t.Context(), dir, e.source(), Options{Cluster: "prod", Recipients: []string{recipient}})
	must(t, err)
	for _, c := range []struct{ from, identity, want string }{
		{writeFile(t, "prod_20200101T000000.000000Z.v2.db", e.snapshot(t)), identity, "has format 2"},
		{dir, identity, "a store, not a snapshot"},
		{filepath.Join(dir, "absent"), identity, "there is no snapshot"},
		{info.Location, wrong, "encrypted to other keys"},
		{info.Location, secret, "the path of a file"},
		{info.Location, writeFile(t, "mistyped", []byte("x"+secret)), "not a file of age private keys"},
	} {
		_, err := Verify(t.Context(), c.from, []string{c.identity}, nil)
		if failsWith(t, err, c.want); strings.Contains(err.Error(), secret) {
			t.Errorf("the error holds the private key: %v", err)
		}
	}
}
