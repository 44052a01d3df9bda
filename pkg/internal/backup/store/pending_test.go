package store

import (
	"io"
	"path/filepath"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/backuptest"
)

func TestOnlyAnAbandonedPartialFileIsSwept(t *testing.T) {
	dir := filepath.Dir(backuptest.WriteFile(t, pendingPrefix+"killed", []byte("old")))
	busy, err := CreatePending(filepath.Join(dir, "busy"))
	must(t, err)
	defer busy.Discard()
	_, err = busy.WriteString("under way")
	must(t, err)
	fill := func(w io.Writer) error {
		_, err := io.WriteString(w, "complete")
		return err
	}
	must(t, Directory{Path: dir}.Put(t.Context(), "new", fill, func(io.Reader) error { return nil }))
	backuptest.Holds(t, dir, filepath.Base(busy.Name()), "new")
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
