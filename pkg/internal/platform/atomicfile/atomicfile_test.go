package atomicfile_test

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
)

func write(t *testing.T, path, content string, mode fs.FileMode) fs.FileInfo {
	t.Helper()
	err := atomicfile.Write(path, []byte(content), mode)
	got, readErr := os.ReadFile(path)
	info, statErr := os.Stat(path)
	if err := errors.Join(err, readErr, statErr); err != nil {
		t.Fatal(err)
	}
	if string(got) != content || info.Mode() != mode {
		t.Errorf("got %q with mode %s, want %q with %s", got, info.Mode(), content, mode)
	}
	return info
}

func TestOnlyAChangeReplacesTheFile(t *testing.T) {
	for _, tc := range []struct {
		content   string
		mode      fs.FileMode
		untouched bool
	}{{"old", 0o644, true}, {"new", 0o644, false}, {"old", 0o600, false}} {
		path := filepath.Join(t.TempDir(), "file")
		if before := write(t, path, "old", atomicfile.Public); os.SameFile(before, write(t, path, tc.content, tc.mode)) != tc.untouched {
			t.Errorf("%+v does not hold", tc)
		}
	}
}

func TestOnlyASecretsOwnDirectoryIsClosed(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0))
	root := t.TempDir()
	write(t, filepath.Join(root, "host/private/key"), "key", atomicfile.Secret)
	for dir, want := range map[string]fs.FileMode{"host": 0o755, "host/private": 0o700} {
		if info, err := os.Stat(filepath.Join(root, dir)); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s: got %v, %v; want %s", dir, info, err, want)
		}
	}
}

func TestFailedStreamIsNeverSeen(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "pod.yaml")
	write(t, path, "old", atomicfile.Public)
	err := atomicfile.Stream(path, atomicfile.Public, func(w io.Writer) error {
		if entries, _ := os.ReadDir(dir); len(entries) != 2 || !strings.HasPrefix(entries[0].Name(), ".") {
			t.Errorf("the pending file is not hidden: %v", entries)
		}
		_, err := io.WriteString(w, "half")
		return errors.Join(err, syscall.ENOSPC)
	})
	entries, _ := os.ReadDir(dir)
	if got, _ := os.ReadFile(path); !errors.Is(err, syscall.ENOSPC) || string(got) != "old" || len(entries) != 1 {
		t.Errorf("got %v, and %q among %v", err, got, entries)
	}
}
