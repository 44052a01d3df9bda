package install

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

// maxLinks is the kernel's limit for one path.
const maxLinks = 40

// fileSystem is where a machine's root is mounted.
type fileSystem string

func fileSystemAt(root string) (fileSystem, error) {
	// An unset shell variable must not mean this machine.
	if root == "" {
		return "", fail.Invalid.Errorf("--root is empty; name a directory, or leave it out to install on this machine")
	}
	if info, err := os.Stat(root); err == nil && !info.IsDir() {
		return "", fail.Invalid.Errorf("%s is a file; mount it, and give --root that directory", root)
	}
	return fileSystem(filepath.Clean(root)), nil
}

// Locate returns where a path of the machine that is mounted at root lies on this one.
func Locate(root, path string) (string, error) {
	target, err := fileSystemAt(root)
	if err != nil {
		return "", err
	}
	return target.locate(path)
}

func (f fileSystem) thisMachine() bool { return f == "/" }

// locate follows links as that machine would. Followed from here, an absolute one would lead into this machine's files.
func (f fileSystem) locate(path string) (string, error) {
	if f.thisMachine() {
		return filepath.Clean(path), nil
	}
	at, rest := "/", path
	for links := 0; rest != ""; {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		next := filepath.Join(at, name)
		target, err := os.Readlink(filepath.Join(string(f), next))
		if err != nil {
			// It is no link, or is still to be made.
			at = next
			continue
		}
		links++
		if links > maxLinks {
			return "", &fs.PathError{Op: "resolve", Path: filepath.Join(string(f), path), Err: syscall.ELOOP}
		}
		if filepath.IsAbs(target) {
			at = "/"
		}
		rest = target + "/" + rest
	}
	return filepath.Join(string(f), at), nil
}
