package pki

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
)

// stage is where a swap keeps both pairs. It lies beside the certificate, and so inside any mount of it.
func (f Files) stage(elem ...string) string {
	dir, name := filepath.Split(f.Cert)
	return filepath.Join(dir, "."+name+".swap", filepath.Join(elem...))
}

// SwapDir exists while the pair is being replaced, and after a crash in the middle of that.
func (f Files) SwapDir() string { return f.stage() }

func (f Files) staged(version string) Files {
	return Files{Cert: f.stage(version, "crt"), Key: f.stage(version, "key")}
}

// swap replaces two files with one rename, so that a crash never leaves a mismatched key and certificate. Each file
// first becomes a symlink to a copy of itself, through one shared symlink, which is then pointed at the new pair.
func (f Files) swap(next encoded) error {
	old, err := f.content()
	if err != nil {
		return err
	}
	for _, step := range f.swapSteps(old, next) {
		if err := step(); err != nil {
			return err
		}
	}
	fault.Point("swap-keys")
	return f.finishSwap()
}

func (f Files) swapSteps(old, next encoded) []func() error {
	live := f.staged("live")
	return []func() error{
		func() error { return errors.Join(f.staged("old").write(old), f.staged("new").write(next)) },
		func() error { return link(f.stage("live"), f.stage("old")) },
		func() error { return link(f.Cert, live.Cert) },
		func() error { return link(f.Key, live.Key) },
		func() error { return link(f.stage("live"), f.stage("new")) },
	}
}

// finishSwap ends a swap wherever it stopped: it turns the symlinks back into regular files with their current content.
func (f Files) finishSwap() error {
	if _, err := os.Lstat(f.stage()); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for path, mode := range map[string]fs.FileMode{f.Cert: atomicfile.Public, f.Key: atomicfile.Secret} {
		data, err := os.ReadFile(path)
		if err == nil {
			err = atomicfile.Stream(path, mode, func(w io.Writer) error {
				_, err := w.Write(data)
				return err
			})
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return os.RemoveAll(f.stage())
}

func (f Files) content() (encoded, error) {
	cert, certErr := os.ReadFile(f.Cert)
	key, keyErr := os.ReadFile(f.Key)
	return encoded{cert, key}, errors.Join(certErr, keyErr)
}

// link durably makes path a relative link, which holds wherever the directory is mounted.
func link(path, target string) error {
	relative, err := filepath.Rel(filepath.Dir(path), target)
	if err != nil {
		return err
	}
	if err := renameio.Symlink(relative, path); err != nil {
		return err
	}
	return atomicfile.SyncDir(filepath.Dir(path))
}
