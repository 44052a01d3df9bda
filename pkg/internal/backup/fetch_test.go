package backup

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
)

func TestContentsAreThoseOfTheLatestRevision(t *testing.T) {
	e := startEtcd(t, 5)
	_, err := e.Server.Put(t.Context(), &pb.PutRequest{Key: []byte("/key/0")})
	must(t, err)
	deleted, err := e.Server.DeleteRange(t.Context(), &pb.DeleteRangeRequest{Key: []byte("/key/1")})
	must(t, err)
	check := func() {
		t.Helper()
		contents, err := verifyAt(t, writeFile(t, "by-etcdctl.db", e.snapshot(t)))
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
		info, err := saveTo(t.Context(), t.TempDir(), replay(snapshot), opts)
		must(t, err)
		whole, out := readFile(t, info.Location), t.TempDir()
		// The name says nothing of the form.
		_, err = verifyAt(t, writeFile(t, "renamed", whole), identity)
		must(t, err)
		for _, at := range []int{0, 3, 17, 100, 4096, len(whole) / 2, len(whole) - sha256.Size, len(whole) - 1} {
			flipped := bytes.Clone(whole)
			flipped[at] ^= 0x40
			for _, bad := range [][]byte{whole[:at], flipped} {
				t.Setenv("TMPDIR", out)
				_, err := verifyAt(t, writeFile(t, "bad", bad), identity)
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
		_, err := verifyAt(t, writeFile(t, "bad", append(bytes.Clone(bad), sum[:]...)))
		failsWith(t, err, "its database is damaged")
	}
}

func TestOpenRefusals(t *testing.T) {
	e := startEtcd(t, 1)
	recipient, identity := newKey(t)
	_, wrong := newKey(t)
	secret := strings.TrimSpace(string(readFile(t, identity)))
	dir := t.TempDir()
	info, err := saveTo(t.Context(), dir, e.source(), Options{Recipients: []string{recipient}})
	must(t, err)
	for _, c := range []struct{ from, identity, want string }{
		{writeFile(t, "prod_20200101T000000.000000Z.v2.db", e.snapshot(t)), identity, "has format 2"},
		{dir, identity, "a store, not a snapshot"},
		{filepath.Join(dir, "absent"), identity, "there is no snapshot"},
		{info.Location, wrong, "encrypted to other keys"},
		{info.Location, secret, "the path of a file"},
		{info.Location, writeFile(t, "mistyped", []byte("x"+secret)), "not a file of age private keys"},
	} {
		_, err := verifyAt(t, c.from, c.identity)
		if failsWith(t, err, c.want); strings.Contains(err.Error(), secret) {
			t.Errorf("the error holds the private key: %v", err)
		}
	}
}

func TestAKeyFileIsReadAsEditorsSaveIt(t *testing.T) {
	recipient, identity := newKey(t)
	secret := strings.TrimSpace(string(readFile(t, identity)))
	for _, text := range []string{
		"\ufeff# public key: " + recipient + "\r\n" + secret + "\r\n",
		"  # a comment \n \t\n\t" + secret + "  ",
		"\xff\xfe" + strings.Join(strings.Split(secret+"\r\n", ""), "\x00") + "\x00",
	} {
		keys, err := readIdentities([]string{writeFile(t, "key.txt", []byte(text))})
		if err != nil || len(keys) != 1 || fmt.Sprint(keys[0]) != secret {
			t.Errorf("%q has the keys %v (%v)", text, keys, err)
		}
	}
}

func TestSkippingTheHashCheckTakesARunningMembersOwnFile(t *testing.T) {
	e := startEtcd(t, 20)
	e.Server.Backend().ForceCommit()
	database := readFile(t, datadir.Dir{Data: e.Config().Dir}.DB())
	_, _, err := piped(t, bytes.NewReader(database), OpenOptions{})
	failsWith(t, err, "--skip-hash-check")
	for problem, stored := range map[HashProblem][]byte{
		HashMissing:  packer{t}.tar([]byte("a WAL"), database),
		HashMismatch: slices.Concat(database, make([]byte, sha256.Size)),
		"":           e.snapshot(t),
	} {
		got, sealed, err := piped(t, bytes.NewReader(stored), OpenOptions{SkipHashCheck: true})
		if err != nil || got.Keys != 20 || got.HashProblem != problem {
			t.Errorf("got %+v, %v; want 20 keys and the problem %q", got, err, string(problem))
		}
		_, err = verifyAt(t, writeFile(t, "sealed", sealed))
		must(t, err)
	}
	// The compression's checksum is then the only one that covers the values.
	wrongChecksum := packer{t}.gzip(packer{t}.tar(database, make([]byte, 2*headLen)))
	wrongChecksum[len(wrongChecksum)-8]++
	for says, stored := range map[string][]byte{"cut short at": database[:1<<17], "checksum": wrongChecksum} {
		_, _, err = piped(t, bytes.NewReader(stored), OpenOptions{SkipHashCheck: true})
		failsWith(t, err, says)
	}
}

func TestSnapshotsOfOlderEtcdsAreRead(t *testing.T) {
	for _, version := range []string{"3.4.23", "3.5.21", "3.6.5"} {
		got, err := verifyAt(t, "testdata/etcd-"+version+"-auth.db.gz")
		if err != nil || got.Keys != 3 || got.Revision != 6 || !got.AuthEnabled || got.Downgrading || got.Alarmed {
			t.Errorf("%s: got %+v, %v", version, got, err)
		}
	}
}

func TestLiveSizeLeavesOutTheHistory(t *testing.T) {
	e := startEtcd(t, 40)
	_, err := e.Server.DeleteRange(t.Context(), &pb.DeleteRangeRequest{Key: []byte("/key/1"), RangeEnd: []byte("/key/4")})
	must(t, err)
	got, err := verifyAt(t, writeFile(t, "db", e.snapshot(t)))
	must(t, err)
	if values := api.Size(got.Keys) * 16 * api.KiB; got.Keys != 7 || got.LiveSize < values || got.LiveSize > values*3/2 {
		t.Errorf("got %+v, want 7 keys and a little more than %s", got, values)
	}
}
