package pki

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestASwapThatStopsAnywhereLeavesAWholePair(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	root, err := NewRoot("prod")
	check(err)
	in := func(dir string) Files { return Files{filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key")} }
	fresh := func(name string) (Files, encoded) {
		f := in(t.TempDir())
		_, issueErr := f.Rotate(root, Client(name, time.Hour))
		content, err := f.content()
		check(errors.Join(issueErr, err))
		return f, content
	}
	other, next := fresh("new")
	total := len(other.swapSteps(next, next))
	for done := range total + 1 {
		f, old := fresh("old")
		for _, step := range f.swapSteps(old, next)[:done] {
			check(step())
		}
		// kube-apiserver may have the directory mounted at another path.
		moved := filepath.Join(t.TempDir(), "pki")
		check(os.Rename(filepath.Dir(f.Cert), moved))
		f = in(moved)
		pair, err := f.Load()
		check(err)
		if name := pair.Cert().Subject.CommonName; (name == "new") != (done == total) {
			t.Errorf("after %d of %d steps the files hold the %s pair", done, total, name)
		}

		check(f.Save(pair))
		entries, err := os.ReadDir(moved)
		check(err)
		if len(entries) != 2 || !entries[0].Type().IsRegular() || !entries[1].Type().IsRegular() {
			t.Errorf("after %d steps and a rerun the directory holds %v", done, entries)
		}
	}
}
