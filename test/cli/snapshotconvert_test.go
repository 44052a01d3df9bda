package cli_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"filippo.io/age"

	"github.com/etcdpivot/etcdpivot/test/internal/snapshots"
)

func (s *shell) read(name string) string {
	content, err := os.ReadFile(filepath.Join(s.dir, name))
	must(s.t, err)
	return string(content)
}

func TestConvertGivesOneResultHoweverTheSourceIsStored(t *testing.T) {
	s, snapshot := newShell(t), snapshots.Stock(t, "3.6.5")
	key, err := age.GenerateX25519Identity()
	must(t, err)
	var encrypted strings.Builder
	w, err := age.Encrypt(&encrypted, key.Recipient())
	must(t, err)
	_, err = w.Write(snapshot)
	must(t, err)
	must(t, w.Close())
	s.write("key.txt", key.String())
	s.write("secret", encrypted.String())
	s.write("plain.db", string(snapshot))
	s.write("db", string(snapshot[:len(snapshot)-32]))
	s.stdin = zipped(t, snapshot, "on-demand")

	// Each run after the first finds the file there, and would refuse it if it differed.
	for from, version := range map[string]string{"plain.db": "3.5", "-": "v3.5", "secret --identity key.txt": "3.5.21", "db --skip-hash-check": "3.5.21-0"} {
		stdout, _ := s.run(0, "snapshot convert --out new/stock.db --from "+from+" --etcd-version "+version)
		says(t, stdout, "Wrote new/stock.db for etcd 3.5: revision 6, 3 keys", "authentication")
		out := filepath.Join(s.dir, "new", "stock.db")
		if info, err := os.Stat(out); err != nil || info.Mode() != 0o600 {
			t.Fatalf("from %s: got %+v (%v), want mode 0600", from, info, err)
		}
		must(t, os.Chmod(out, 0o644))
	}
	if s.read("plain.db") != string(snapshot) || s.read("new/stock.db") == string(snapshot) {
		t.Error("the source was changed, or the result was not")
	}
	stdout, _ := s.run(0, "snapshot verify new/stock.db")
	says(t, stdout, "is intact")
}

func TestConvertSaysThatAnOlderSnapshotKeepsItsVersion(t *testing.T) {
	s := newShell(t)
	s.write("old.db", string(snapshots.Stock(t, "3.5.21")))
	const convert = "snapshot convert --from old.db --etcd-version 3.7 --out new.db"
	stdout, _ := s.run(0, convert)
	says(t, stdout, "keeps the older version of its source, 3.5")
	type result struct {
		Location, EtcdVersion, SourceEtcdVersion string
		Revision, Keys, SizeBytes                int
	}
	var got result
	stdout, _ = s.run(0, convert+" -o json")
	must(t, json.Unmarshal([]byte(stdout), &got))
	if want := (result{"new.db", "3.7", "3.5", 6, 3, len(s.read("new.db"))}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestConvertRefusesAndChangesNothing(t *testing.T) {
	s, snapshot := newShell(t), string(snapshots.Stock(t, "3.6.5"))
	s.write("in.db", snapshot)
	s.write("short.db", snapshot[:len(snapshot)/2])
	s.write("dir/other.db", "precious")
	must(t, os.Link(filepath.Join(s.dir, "in.db"), filepath.Join(s.dir, "alias.db")))
	must(t, os.Symlink("in.db", filepath.Join(s.dir, "latest.db")))
	const toVersion, toFile = "snapshot convert --from in.db --out out.db --etcd-version=", "snapshot convert --from in.db --etcd-version 3.5 --out="
	for _, version := range []string{"3.4", "3.8", "4.0.1"} {
		s.fails(2, toVersion+version, "etcd "+version[:3], "3.5 to 3.7")
	}
	for _, version := range []string{"", "3", "latest"} {
		s.fails(2, toVersion+version, "--etcd-version", "such as 3.6")
	}
	for _, out := range []string{"", "-", "dir", "missing/", "latest.db", "s3://backups/out.db"} {
		s.fails(2, toFile+out, "regular file")
	}
	for _, out := range []string{"in.db", "dir/../in.db", "alias.db"} {
		s.fails(2, toFile+out, "is the source")
	}
	s.fails(2, "snapshot convert --etcd-version 3.5 --out in.db --from file://"+filepath.Join(s.dir, "latest.db"), "is the source")
	s.fails(3, toFile+"dir/other.db", "dir/other.db exists", "remove it")
	s.fails(2, "snapshot convert --from in.db --out out.db", "etcd-version")
	s.fails(2, "snapshot convert --from absent.db --etcd-version 3.5 --out out.db", "no snapshot")
	s.fails(1, "snapshot convert --from short.db --etcd-version 3.5 --out out.db", "cut short")
}
