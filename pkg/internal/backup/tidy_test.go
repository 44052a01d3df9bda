package backup

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/catalog"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func TestASnapshotSaysWhoseItIsUnderAnyName(t *testing.T) {
	a := newArchived(t)
	for _, want := range []state.Origin{
		{Cluster: "c", Lineage: 1, ID: 2, Timeline: 3},
		{Cluster: "rebuilt", Lineage: 4, ID: 4, Parent: 1},
		{Cluster: "rebuilt", Lineage: 4, ID: 5, Parent: 1},
	} {
		live := want
		live.Parent = 0
		saved, err := saveTo(t.Context(), t.TempDir(), a.stream(live), Options{Compress: true})
		must(t, err)
		if got, err := verifyAt(t, writeFile(t, old, readFile(t, saved.Location))); err != nil || got.Origin != want || got.Cluster != want.Cluster {
			t.Errorf("got %+v (%v), want %+v", got, err, want)
		}
	}
}

func TestTidyNotesWhoseEachSnapshotIsAndWhichIsDamaged(t *testing.T) {
	a := newArchived(t)
	chores := Chores{Options: a.options()}
	place := func(day int, content []byte) string {
		path := filepath.Join(a.dir, fmt.Sprintf("c_2020010%dT000000.000000Z.v1.db", day))
		must(t, os.WriteFile(path, content, 0o600))
		return path
	}
	foreign, err := saveTo(t.Context(), t.TempDir(), a.stream(state.Origin{Cluster: "c", Lineage: 9, ID: 9}), Options{})
	must(t, err)
	place(1, readFile(t, foreign.Location))
	place(2, fixture(t, "3.6.5"))
	chores.Unnoted = place(3, fixture(t, "3.6.5"))
	place(4, fixture(t, "3.6.5"))
	saved, later := listed(t, a.dir, "c")[4].Location, time.Now().Add(time.Minute)
	content := readFile(t, saved)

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
	a := newArchived(t)
	files, err := a.options().List(t.Context(), false)
	must(t, err)
	original, opts := listed(t, a.dir, "c")[0], a.options()
	opts.Store = t.TempDir()
	copyOf := func(content []byte) error {
		return Copy(t.Context(), original.Name, catalog.Listing{Host: "cp-2", Files: files}, bytes.NewReader(content), opts)
	}
	content := readFile(t, original.Location)
	failsWith(t, copyOf(content[1:]), "unexpected EOF")
	failsWith(t, copyOf(append([]byte{content[0] + 1}, content[1:]...)), "damaged")
	holds(t, opts.Store)
	must(t, copyOf(content))
	if got := listed(t, opts.Store, "c"); len(got) != 1 || got[0].Sum != original.Sum || got[0].Origin != original.Origin {
		t.Errorf("the copy is %+v, and the original %+v", got, original)
	}
}

func TestANodeServesNoFileButItsBackups(t *testing.T) {
	dir := dirWith(t, old, "other_20200101T000000.000000Z.v1.db", "key.txt")
	for _, name := range []string{"key.txt", "other_20200101T000000.000000Z.v1.db", "../" + old, "prod.archive/../key.txt", ""} {
		_, err := shelfOf(dir, "prod").Read(t.Context(), name)
		failsWith(t, err, "is not a backup")
	}
}
