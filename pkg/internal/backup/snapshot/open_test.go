package snapshot

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/goleak"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/backuptest"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/dbfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
)

func TestContentsAreThoseOfTheLatestRevision(t *testing.T) {
	e := backuptest.StartEtcd(t, 5)
	_, err := e.Server.Put(t.Context(), &pb.PutRequest{Key: []byte("/key/0")})
	must(t, err)
	deleted, err := e.Server.DeleteRange(t.Context(), &pb.DeleteRangeRequest{Key: []byte("/key/1")})
	must(t, err)
	check := func() {
		t.Helper()
		contents, err := verifyAt(t, backuptest.WriteFile(t, "by-etcdctl.db", e.Snapshot(t)))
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

func TestADatabaseDamagedBeforeItWasHashedIsAnError(t *testing.T) {
	snapshot := backuptest.StartEtcd(t, 20).Snapshot(t)
	database, metaPages := snapshot[:len(snapshot)-sha256.Size], 2*os.Getpagesize()
	scribbled := append(bytes.Clone(database[:metaPages]), bytes.Repeat([]byte{0xa5}, len(database)-metaPages)...)
	for _, bad := range [][]byte{scribbled, database[:2*metaPages], database[:dbfile.Sector]} {
		sum := sha256.Sum256(bad)
		_, err := verifyAt(t, backuptest.WriteFile(t, "bad", append(bytes.Clone(bad), sum[:]...)))
		backuptest.FailsWith(t, err, "its database is damaged")
	}
}

func TestAKeyFileIsReadAsEditorsSaveIt(t *testing.T) {
	recipient, identity := backuptest.NewKey(t)
	secret := strings.TrimSpace(string(backuptest.ReadFile(t, identity)))
	for _, text := range []string{
		"\ufeff# public key: " + recipient + "\r\n" + secret + "\r\n",
		"  # a comment \n \t\n\t" + secret + "  ",
		"\xff\xfe" + strings.Join(strings.Split(secret+"\r\n", ""), "\x00") + "\x00",
	} {
		keys, err := ReadIdentities([]string{backuptest.WriteFile(t, "key.txt", []byte(text))})
		if err != nil || len(keys) != 1 || fmt.Sprint(keys[0]) != secret {
			t.Errorf("%q has the keys %v (%v)", text, keys, err)
		}
	}
}

func TestSkippingTheHashCheckTakesARunningMembersOwnFile(t *testing.T) {
	e := backuptest.StartEtcd(t, 20)
	e.Server.Backend().ForceCommit()
	database := backuptest.ReadFile(t, datadir.Dir{Data: e.Config().Dir}.DB())
	_, _, err := piped(t, bytes.NewReader(database), OpenOptions{})
	backuptest.FailsWith(t, err, "--skip-hash-check")
	for problem, stored := range map[dbfile.HashProblem][]byte{
		dbfile.HashMissing:  packer{t}.tar([]byte("a WAL"), database),
		dbfile.HashMismatch: slices.Concat(database, make([]byte, sha256.Size)),
		"":                  e.Snapshot(t),
	} {
		got, sealed, err := piped(t, bytes.NewReader(stored), OpenOptions{SkipHashCheck: true})
		if err != nil || got.Keys != 20 || got.HashProblem != problem {
			t.Errorf("got %+v, %v; want 20 keys and the problem %q", got, err, string(problem))
		}
		_, err = verifyAt(t, backuptest.WriteFile(t, "sealed", sealed))
		must(t, err)
	}
	// The compression's checksum is then the only one that covers the values.
	wrongChecksum := packer{t}.gzip(packer{t}.tar(database, make([]byte, 2*dbfile.HeadLen)))
	wrongChecksum[len(wrongChecksum)-8]++
	for says, stored := range map[string][]byte{"cut short at": database[:1<<17], "checksum": wrongChecksum} {
		_, _, err = piped(t, bytes.NewReader(stored), OpenOptions{SkipHashCheck: true})
		backuptest.FailsWith(t, err, says)
	}
}

func TestSnapshotsOfOlderEtcdsAreRead(t *testing.T) {
	for _, version := range []string{"3.4.23", "3.5.21", "3.6.5"} {
		got, err := verifyAt(t, "../backuptest/testdata/etcd-"+version+"-auth.db.gz")
		if err != nil || got.Keys != 3 || got.Revision != 6 || !got.AuthEnabled || got.Downgrading || got.Alarmed {
			t.Errorf("%s: got %+v, %v", version, got, err)
		}
	}
}

func TestLiveSizeLeavesOutTheHistory(t *testing.T) {
	e := backuptest.StartEtcd(t, 40)
	_, err := e.Server.DeleteRange(t.Context(), &pb.DeleteRangeRequest{Key: []byte("/key/1"), RangeEnd: []byte("/key/4")})
	must(t, err)
	got, err := verifyAt(t, backuptest.WriteFile(t, "db", e.Snapshot(t)))
	must(t, err)
	if values := api.Size(got.Keys) * 16 * api.KiB; got.Keys != 7 || got.LiveSize < values || got.LiveSize > values*3/2 {
		t.Errorf("got %+v, want 7 keys and a little more than %s", got, values)
	}
}

func TestMain(m *testing.M) {
	wal.SegmentSizeBytes = 1 << 20
	goleak.VerifyTestMain(m)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func verifyAt(t *testing.T, from string) (dbfile.Contents, error) {
	s, err := Open(t.Context(), from, OpenOptions{})
	if err != nil {
		return dbfile.Contents{}, err
	}
	return s.Contents, s.Close()
}
