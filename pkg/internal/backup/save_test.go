package backup

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/backuptest"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/catalog"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/dbfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/store"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

// roundTrips saves in each of the four forms, and fetches each back.
func roundTrips(t *testing.T, store string, keys int) {
	snapshot := streamed(t, backuptest.StartEtcd(t, keys))
	recipient, identity := backuptest.NewKey(t)
	other, _ := backuptest.NewKey(t)
	for i, opts := range []Options{{}, {Compress: true}, {Recipients: []string{other, recipient}}, {Compress: true, Recipients: []string{recipient}}} {
		var saved, fetched int64
		opts.Progress = func(done, _ int64) { saved = done }
		info, err := saveTo(t.Context(), store, replaying(snapshot), opts)
		must(t, err)
		if small := info.Size < int64(len(snapshot))*3/4; small != opts.Compress || saved != int64(len(snapshot)) {
			t.Errorf("%s takes %d bytes of %d, and progress ended at %d", info.Name, info.Size, len(snapshot), saved)
		}
		if all := listed(t, store, "prod"); len(all) != i+1 || asJSON(t, all[i]) != asJSON(t, info) {
			t.Fatalf("after saving %+v the store lists %+v", info, all)
		}
		to := filepath.Join(t.TempDir(), "plain.db")
		contents, err := fetchTo(t.Context(), info.Location, []string{identity}, to, func(done, _ int64) { fetched = done })
		must(t, err)
		want := dbfile.Contents{Revision: int64(keys) + 1, Keys: keys, Size: int64(len(snapshot)), LiveSize: contents.LiveSize, Taken: info.Taken, Cluster: "prod"}
		if contents != want || fetched != info.Size || !bytes.Equal(backuptest.ReadFile(t, to), snapshot) {
			t.Errorf("%s came back changed, as %+v after %d bytes; want %+v", info.Name, contents, fetched, want)
		}
		if _, err := verifyAt(t, info.Location); fail.Invalid.Is(err) != info.Encrypted {
			t.Errorf("%s without a key: %v", info.Name, err)
		}
	}
}

func TestEveryFormComesBackFromADirectory(t *testing.T) {
	const odd = "a b#c%20?d@e"
	roundTrips(t, filepath.Join(t.TempDir(), odd), 40)
	dir := filepath.Join(t.TempDir(), odd)
	roundTrips(t, (&url.URL{Scheme: "file", Path: dir}).String(), 40)
	if infos := listed(t, dir, "prod"); len(infos) != 4 {
		t.Errorf("the URL's directory holds %v", infos)
	}
}

func TestAPlainSnapshotIsEtcdsOwnBytesAndSecret(t *testing.T) {
	snapshot, dir := streamed(t, backuptest.StartEtcd(t, 3)), filepath.Join(t.TempDir(), "new")
	info, err := saveTo(t.Context(), dir, replaying(snapshot), Options{})
	must(t, err)
	if !bytes.Equal(backuptest.ReadFile(t, info.Location), snapshot) {
		t.Error("the file differs from etcd's stream")
	}
	for path, want := range map[string]os.FileMode{dir: 0o700, info.Location: 0o600} {
		if stat, err := os.Stat(path); err != nil || stat.Mode().Perm() != want {
			t.Errorf("%s should have mode %v: %v, %v", path, want, stat, err)
		}
	}
}

func dirWith(t *testing.T, names ...string) string {
	dir := t.TempDir()
	for _, name := range names {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte("old"), 0o600))
	}
	return dir
}

const (
	oldest = "prod_20200101T000000.000000Z.v1.db"
	older  = "prod_20200102T000000.000000Z.v1.db.zst.age"
	old    = "prod_20200103T000000.000000Z.v1.db"
	future = "prod_29990101T000000.000000Z.v1.db"
	later  = "prod_29990102T000000.000000Z.v1.db"
)

func TestRetention(t *testing.T) {
	snapshot := streamed(t, backuptest.StartEtcd(t, 1))
	foreign := []string{
		"notes.txt", oldest + ".sha256", "copy of " + oldest, "prod_20201399T000000.000000Z.v1.db",
		"prod-2_20200101T000000.000000Z.v1.db", "prod_eu_20200101T000000.000000Z.v1.db", "prod_20190101T000000.000000Z.v2.tar",
	}
	for name, c := range map[string]struct {
		keep         int
		before, left []string
	}{
		"none is asked for":   {0, []string{oldest, older, old}, []string{oldest, older, old}},
		"there is room":       {4, []string{oldest, older, old}, []string{oldest, older, old}},
		"the oldest go":       {2, []string{oldest, older, old}, []string{old}},
		"the clock is behind": {1, []string{future, later}, []string{later}},
		"a clock was ahead":   {2, []string{older, old, future}, []string{old, future}},
	} {
		t.Run(name, func(t *testing.T) {
			dir := dirWith(t, append(c.before, foreign...)...)
			info, err := saveTo(t.Context(), dir, replaying(snapshot), keeping(c.keep, Options{}))
			must(t, err)
			backuptest.Holds(t, dir, append(append(c.left, info.Name), foreign...)...)
			if len(info.Pruned) != len(c.before)-len(c.left) {
				t.Errorf("it reports having pruned %q", info.Pruned)
			}
			if misdated := slices.Contains(c.left, future) || slices.Contains(c.left, later); misdated != (len(info.MisdatedOthers) == 1) {
				t.Errorf("it reports %q as misdated", info.MisdatedOthers)
			}
		})
	}
}

func TestAFailedSaveLeavesNothingAndPrunesNothing(t *testing.T) {
	e := backuptest.StartEtcd(t, 40)
	snapshot := streamed(t, e)
	flipped := bytes.Clone(snapshot)
	flipped[len(flipped)/2] ^= 1
	stranger := e
	stranger.Credentials = backuptest.StartEtcd(t, 0).Credentials
	for want, source := range map[string]Source{
		"cut short":         replaying(snapshot[:len(snapshot)/2]),
		"damaged":           replaying(flipped),
		"not an etcd":       replaying(nil),
		"cable pulled":      replaying(snapshot[:dbfile.Chunk+1], iotest.ErrReader(errors.New("cable pulled"))),
		"gives no snapshot": sourceOf(stranger),
	} {
		dir := dirWith(t, old)
		_, err := saveTo(t.Context(), dir, source, keeping(1, Options{Compress: true}))
		backuptest.FailsWith(t, err, want, "none was pruned")
		backuptest.Holds(t, dir, old)
	}
}

func TestAnInterruptedSaveSaysWhy(t *testing.T) {
	ctx, interrupt := context.WithCancelCause(t.Context())
	dir := dirWith(t, old)
	_, err := saveTo(ctx, dir, sourceOf(backuptest.StartEtcd(t, 40)), keeping(1, Options{Progress: func(_, _ int64) { interrupt(errors.New("enough")) }}))
	backuptest.FailsWith(t, err, "enough")
	backuptest.Holds(t, dir, old)
}

// lossy is a store that acknowledges more than it keeps.
type lossy struct{ store.Store }

func (l lossy) Put(ctx context.Context, name string, fill func(io.Writer) error, check func(io.Reader) error) error {
	return l.Store.Put(ctx, name, func(w io.Writer) error {
		var all bytes.Buffer
		if err := fill(&all); err != nil {
			return err
		}
		all.Bytes()[all.Len()/2] ^= 1
		_, err := all.WriteTo(w)
		return err
	}, check)
}

func TestReadingBackCatchesAStoreThatChangesBytes(t *testing.T) {
	recipient, _ := backuptest.NewKey(t)
	dir := dirWith(t, old)
	w := writer{store: lossy{store.Directory{Path: dir}}, Options: keeping(1, Options{Shelf: shelfOf(dir, "prod"), Recipients: []string{recipient}})}
	_, err := w.save(t.Context(), sourceOf(backuptest.StartEtcd(t, 1)))
	backuptest.FailsWith(t, err, "read back differs")
	backuptest.Holds(t, dir, old)
}

func TestAClusterNameCannotLeaveTheStore(t *testing.T) {
	for _, cluster := range []string{"", "../prod", "a/b"} {
		_, err := Save(t.Context(), replaying(nil), Options{Shelf: shelfOf(t.TempDir(), cluster)})
		backuptest.FailsWith(t, err, "cannot name a snapshot")
	}
}

func TestEveryLengthOfClusterNameFitsAFileName(t *testing.T) {
	recipient, _ := backuptest.NewKey(t)
	for _, length := range []int{217, 218, 253} {
		dir, cluster := t.TempDir(), strings.Repeat("A", length)
		saved, err := Save(t.Context(), replaying(backuptest.Fixture(t, "3.6.5")), Options{Shelf: shelfOf(dir, cluster), Reason: catalog.Manual, Compress: true, Recipients: []string{recipient}})
		must(t, err)
		if all := listed(t, dir, cluster); len(all) != 1 || all[0].Cluster != cluster || all[0].Reason == "" || saved.Cluster != cluster {
			t.Errorf("after saving %+v the store lists %+v", saved, all)
		}
	}
}

func TestDamageToAnyFormIsAnErrorAndWritesNothing(t *testing.T) {
	snapshot := streamed(t, backuptest.StartEtcd(t, 20))
	recipient, identity := backuptest.NewKey(t)
	for _, opts := range []Options{{}, {Compress: true}, {Recipients: []string{recipient}}, {Compress: true, Recipients: []string{recipient}}} {
		info, err := saveTo(t.Context(), t.TempDir(), replaying(snapshot), opts)
		must(t, err)
		whole, out := backuptest.ReadFile(t, info.Location), t.TempDir()
		// The name says nothing of the form.
		_, err = verifyAt(t, backuptest.WriteFile(t, "renamed", whole), identity)
		must(t, err)
		for _, at := range []int{0, 3, 17, 100, 4096, len(whole) / 2, len(whole) - sha256.Size, len(whole) - 1} {
			flipped := bytes.Clone(whole)
			flipped[at] ^= 0x40
			for _, bad := range [][]byte{whole[:at], flipped} {
				t.Setenv("TMPDIR", out)
				_, err := verifyAt(t, backuptest.WriteFile(t, "bad", bad), identity)
				backuptest.FailsWith(t, err, "bad: it", "; ")
				backuptest.Holds(t, out)
			}
		}
	}
}

func TestOpenRefusals(t *testing.T) {
	e := backuptest.StartEtcd(t, 1)
	recipient, identity := backuptest.NewKey(t)
	_, wrong := backuptest.NewKey(t)
	secret := strings.TrimSpace(string(backuptest.ReadFile(t, identity)))
	dir := t.TempDir()
	info, err := saveTo(t.Context(), dir, sourceOf(e), Options{Recipients: []string{recipient}})
	must(t, err)
	for _, c := range []struct{ from, identity, want string }{
		{backuptest.WriteFile(t, "prod_20200101T000000.000000Z.v2.db", streamed(t, e)), identity, "has format 2"},
		{dir, identity, "a store, not a snapshot"},
		{filepath.Join(dir, "absent"), identity, "there is no snapshot"},
		{info.Location, wrong, "encrypted to other keys"},
		{info.Location, secret, "the path of a file"},
		{info.Location, backuptest.WriteFile(t, "mistyped", []byte("x"+secret)), "not a file of age private keys"},
	} {
		_, err := verifyAt(t, c.from, c.identity)
		if backuptest.FailsWith(t, err, c.want); strings.Contains(err.Error(), secret) {
			t.Errorf("the error holds the private key: %v", err)
		}
	}
}
