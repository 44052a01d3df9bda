package cli_test

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/test/internal/snapshots"
)

func says(t *testing.T, output string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(output, word) {
			t.Errorf("%q is missing from:\n%s", word, output)
		}
	}
}

func zipped(t *testing.T, content []byte, names ...string) string {
	var out strings.Builder
	archive := zip.NewWriter(&out)
	for _, name := range names {
		w, err := archive.Create(name)
		must(t, err)
		_, err = w.Write(content)
		must(t, err)
	}
	must(t, archive.Close())
	return out.String()
}

func TestVerifyTakesASnapshotAsScriptsStoreIt(t *testing.T) {
	s, snapshot := newShell(t), snapshots.Stock(t, "3.5.21")
	var tarball strings.Builder
	compressed := gzip.NewWriter(&tarball)
	archive := tar.NewWriter(compressed)
	must(t, archive.WriteHeader(&tar.Header{Name: "etcd/snapshot.db", Size: int64(len(snapshot))}))
	_, err := io.Copy(archive, bytes.NewReader(snapshot))
	must(t, errors.Join(err, archive.Close(), compressed.Close()))
	for _, stored := range []string{string(snapshot), zipped(t, snapshot, "on-demand"), tarball.String()} {
		s.write("backup", stored)
		s.stdin = stored
		for _, from := range []string{"backup", "-"} {
			stdout, _ := s.run(0, "snapshot verify "+from)
			says(t, stdout, "is intact: revision 6, 3 keys")
		}
	}
	s.write("both.zip", zipped(t, snapshot, "monday.db", "tuesday.db"))
	s.fails(2, "snapshot verify both.zip", "monday.db", "tuesday.db")
}

func TestVerifyTakesACopyOfTheDatabaseOnlyWhenTold(t *testing.T) {
	s, snapshot := newShell(t), snapshots.Stock(t, "3.5.21")
	s.write("db", string(snapshot[:len(snapshot)-sha256.Size]))
	s.fails(1, "snapshot verify db", "--skip-hash-check")
	stdout, stderr := s.run(0, "snapshot verify db --skip-hash-check")
	says(t, stdout, "revision 6, 3 keys")
	says(t, stderr, "has no SHA-256")
}

func TestVerifyRefusesASnapshotOfANewerEtcd(t *testing.T) {
	s, snapshot := newShell(t), snapshots.Stock(t, "3.6.5")
	for bucket, key := range map[string]string{"meta": "storageVersion", "cluster": "clusterVersion"} {
		s.write("newer.db", string(snapshots.With(t, snapshot, bucket, key, "3.99.0")))
		s.fails(2, "snapshot verify newer.db", "etcd 3.99", "newer etcdpivot")
	}
}

func TestAMisdatedSnapshotIsNotTakenForTheNewest(t *testing.T) {
	const good, misdated = "prod_20200101T000000.000000Z.v1.db", "prod_29990101T000000.000000Z.v1.db"
	s := newShell(t)
	s.write("store/"+good, string(snapshots.Stock(t, "3.6.5")))
	s.write("store/"+misdated, "stale")
	stdout, stderr := s.run(0, "snapshot list --store store")
	if says(t, stderr, misdated, "in the future"); !strings.HasSuffix(stdout, good+"\n") {
		t.Errorf("the last line does not end in %s:\n%s", good, stdout)
	}
	stdout, _ = s.run(0, "snapshot verify --store store")
	says(t, stdout, good+" is intact")
}
