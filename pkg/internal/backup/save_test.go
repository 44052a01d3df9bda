package backup

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/catalog"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

// roundTrips saves in each of the four forms, and fetches each back.
func roundTrips(t *testing.T, store string, keys int) {
	snapshot := startEtcd(t, keys).snapshot(t)
	recipient, identity := newKey(t)
	other, _ := newKey(t)
	for i, opts := range []Options{{}, {Compress: true}, {Recipients: []string{other, recipient}}, {Compress: true, Recipients: []string{recipient}}} {
		var saved, fetched int64
		opts.Progress = func(done, _ int64) { saved = done }
		info, err := saveTo(t.Context(), store, replay(snapshot), opts)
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
		want := Contents{Revision: int64(keys) + 1, Keys: keys, Size: int64(len(snapshot)), LiveSize: contents.LiveSize, Taken: info.Taken, Cluster: "prod"}
		if contents != want || fetched != info.Size || !bytes.Equal(readFile(t, to), snapshot) {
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
	snapshot, dir := startEtcd(t, 3).snapshot(t), filepath.Join(t.TempDir(), "new")
	info, err := saveTo(t.Context(), dir, replay(snapshot), Options{})
	must(t, err)
	if !bytes.Equal(readFile(t, info.Location), snapshot) {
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
	snapshot := startEtcd(t, 1).snapshot(t)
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
			info, err := saveTo(t.Context(), dir, replay(snapshot), keeping(c.keep, Options{}))
			must(t, err)
			holds(t, dir, append(append(c.left, info.Name), foreign...)...)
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
	e := startEtcd(t, 40)
	snapshot := e.snapshot(t)
	flipped := bytes.Clone(snapshot)
	flipped[len(flipped)/2] ^= 1
	stranger := e
	stranger.creds = startEtcd(t, 0).creds
	for want, source := range map[string]Source{
		"cut short":         replay(snapshot[:len(snapshot)/2]),
		"damaged":           replay(flipped),
		"not an etcd":       replay(nil),
		"cable pulled":      replay(snapshot[:chunk+1], iotest.ErrReader(errors.New("cable pulled"))),
		"gives no snapshot": stranger.source(),
	} {
		dir := dirWith(t, old)
		_, err := saveTo(t.Context(), dir, source, keeping(1, Options{Compress: true}))
		failsWith(t, err, want, "none was pruned")
		holds(t, dir, old)
	}
}

func TestAnInterruptedSaveSaysWhy(t *testing.T) {
	ctx, interrupt := context.WithCancelCause(t.Context())
	dir := dirWith(t, old)
	_, err := saveTo(ctx, dir, startEtcd(t, 40).source(), keeping(1, Options{Progress: func(_, _ int64) { interrupt(errors.New("enough")) }}))
	failsWith(t, err, "enough")
	holds(t, dir, old)
}

// lossy is a store that acknowledges more than it keeps.
type lossy struct{ store }

func (l lossy) put(ctx context.Context, name string, fill func(io.Writer) error, check func(io.Reader) error) error {
	return l.store.put(ctx, name, func(w io.Writer) error {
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
	recipient, _ := newKey(t)
	dir := dirWith(t, old)
	w := writer{store: lossy{directory{path: dir}}, Options: keeping(1, Options{Shelf: shelfOf(dir, "prod"), Recipients: []string{recipient}})}
	_, err := w.save(t.Context(), startEtcd(t, 1).source())
	failsWith(t, err, "read back differs")
	holds(t, dir, old)
}

func TestOnlyAnAbandonedPartialFileIsSwept(t *testing.T) {
	dir := dirWith(t, pendingPrefix+"killed")
	busy, err := createPending(filepath.Join(dir, old))
	must(t, err)
	defer busy.discard()
	_, err = busy.WriteString("under way")
	must(t, err)
	info, err := saveTo(t.Context(), dir, startEtcd(t, 1).source(), Options{})
	must(t, err)
	holds(t, dir, filepath.Base(busy.Name()), info.Name)
}

func TestAClusterNameCannotLeaveTheStore(t *testing.T) {
	for _, cluster := range []string{"", "../prod", "a/b"} {
		_, err := Save(t.Context(), replay(nil), Options{Shelf: shelfOf(t.TempDir(), cluster)})
		failsWith(t, err, "cannot name a snapshot")
	}
}

func TestEveryLengthOfClusterNameFitsAFileName(t *testing.T) {
	recipient, _ := newKey(t)
	for _, length := range []int{217, 218, 253} {
		dir, cluster := t.TempDir(), strings.Repeat("A", length)
		saved, err := Save(t.Context(), replay(fixture(t, "3.6.5")), Options{Shelf: shelfOf(dir, cluster), Reason: catalog.Manual, Compress: true, Recipients: []string{recipient}})
		must(t, err)
		if all := listed(t, dir, cluster); len(all) != 1 || all[0].Cluster != cluster || all[0].Reason == "" || saved.Cluster != cluster {
			t.Errorf("after saving %+v the store lists %+v", saved, all)
		}
	}
}
