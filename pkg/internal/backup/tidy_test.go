package backup

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/backuptest"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/catalog"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/changes"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/dbfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// shelved is a member, and a store that has one snapshot of it.
type shelved struct {
	t    *testing.T
	etcd backuptest.Etcd
	dir  string
}

func newShelved(t *testing.T) shelved {
	t.Parallel()
	s := shelved{t, backuptest.StartEtcd(t, 0), t.TempDir()}
	_, err := Save(t.Context(), s.stream(s.options().Origin), s.options())
	must(t, err)
	return s
}

func (s shelved) options() Options {
	shelf := Shelf{Store: s.dir, Origin: state.Origin{Cluster: "c", Lineage: 1, ID: 1}}
	return Options{Shelf: shelf, Reason: catalog.Schedule, Compress: true}
}

// stream is a snapshot as a member of that origin sends it.
func (s shelved) stream(origin state.Origin) Source {
	return func(context.Context) (Stream, error) {
		member := s.etcd.Server
		label := Label{dbfile.Stamp(member.Backend(), origin, api.ID(member.MemberID())), changes.TipAt(member, 0)}
		data := s.etcd.Snapshot(s.t)
		return Stream{io.NopCloser(bytes.NewReader(data)), int64(len(data)), label}, nil
	}
}

func TestASnapshotSaysWhoseItIsUnderAnyName(t *testing.T) {
	a := newShelved(t)
	for _, want := range []state.Origin{
		{Cluster: "c", Lineage: 1, ID: 2, Timeline: 3},
		{Cluster: "rebuilt", Lineage: 4, ID: 4, Parent: 1},
		{Cluster: "rebuilt", Lineage: 4, ID: 5, Parent: 1},
	} {
		live := want
		live.Parent = 0
		saved, err := saveTo(t.Context(), t.TempDir(), a.stream(live), Options{Compress: true})
		must(t, err)
		if got, err := verifyAt(t, backuptest.WriteFile(t, old, backuptest.ReadFile(t, saved.Location))); err != nil || got.Origin != want || got.Cluster != want.Cluster {
			t.Errorf("got %+v (%v), want %+v", got, err, want)
		}
	}
}

func TestTidyNotesWhoseEachSnapshotIsAndWhichIsDamaged(t *testing.T) {
	a := newShelved(t)
	chores := Chores{Options: a.options()}
	place := func(day int, content []byte) string {
		path := filepath.Join(a.dir, fmt.Sprintf("c_2020010%dT000000.000000Z.v1.db", day))
		must(t, os.WriteFile(path, content, 0o600))
		return path
	}
	foreign, err := saveTo(t.Context(), t.TempDir(), a.stream(state.Origin{Cluster: "c", Lineage: 9, ID: 9}), Options{})
	must(t, err)
	place(1, backuptest.ReadFile(t, foreign.Location))
	place(2, backuptest.Fixture(t, "3.6.5"))
	chores.Unnoted = place(3, backuptest.Fixture(t, "3.6.5"))
	place(4, backuptest.Fixture(t, "3.6.5"))
	saved, later := listed(t, a.dir, "c")[4].Location, time.Now().Add(time.Minute)
	content := backuptest.ReadFile(t, saved)

	check := func(damaged bool) {
		t.Helper()
		later = later.Add(time.Minute)
		must(t, os.WriteFile(saved, content, 0o600))
		must(t, os.Chtimes(saved, later, later))
		must(t, Tidy(t.Context(), chores))
		for _, s := range listed(t, a.dir, "c") {
			want := map[int]api.ID{1: 9, 2: 1, 3: 1, 4: 0}[s.Taken.Day()]
			if s.Location == saved {
				want = 1
			}
			if s.Origin.Lineage != want || s.Reason == "" || s.Suspect || s.Damaged != (damaged && s.Location == saved) {
				t.Errorf("it has %+v", s)
			}
		}
	}
	content[len(content)/2]++
	check(true)
	content[len(content)/2]--
	check(false)
}

func TestACopyMustMatchTheOriginal(t *testing.T) {
	a := newShelved(t)
	files, err := a.options().List(t.Context(), false)
	must(t, err)
	original, opts := listed(t, a.dir, "c")[0], a.options()
	opts.Store = t.TempDir()
	copyOf := func(content []byte) error {
		return Copy(t.Context(), original.Name, catalog.Listing{Host: "cp-2", Files: files}, bytes.NewReader(content), opts)
	}
	content := backuptest.ReadFile(t, original.Location)
	backuptest.FailsWith(t, copyOf(content[1:]), "unexpected EOF")
	backuptest.FailsWith(t, copyOf(append([]byte{content[0] + 1}, content[1:]...)), "damaged")
	backuptest.Holds(t, opts.Store)
	must(t, copyOf(content))
	if got := listed(t, opts.Store, "c"); len(got) != 1 || got[0].Sum != original.Sum || got[0].Origin != original.Origin {
		t.Errorf("the copy is %+v, and the original %+v", got, original)
	}
}

func TestANodeServesNoFileButItsBackups(t *testing.T) {
	dir := dirWith(t, old, "other_20200101T000000.000000Z.v1.db", "key.txt")
	for _, name := range []string{"key.txt", "other_20200101T000000.000000Z.v1.db", "../" + old, "prod.archive/../key.txt", ""} {
		_, err := shelfOf(dir, "prod").Read(t.Context(), name)
		backuptest.FailsWith(t, err, "is not a backup")
	}
}
