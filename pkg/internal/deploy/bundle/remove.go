package bundle

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// Remove deletes a host's bundle, and returns the files that are left because etcdpivot did not write them. One of those may be
// the only copy of a key. The issuer and the config go last, so that a run that is cut short leaves a bundle that still opens.
func (d Dir) Remove() (left []string, err error) {
	client := d.APIServerClient()
	for _, path := range []string{
		d.Path(ManifestsDir), d.Path(SystemdDir), d.Path(GatewayDir), d.EjectDir(), d.Host().Key, d.Applying().Key,
		d.APIServerClientOriginal().Key, client.Key, client.Cert, client.SwapDir(), d.Path(StateDir), d.BothRootsFile(), d.CAFile(), d.Issuer().Key, d.ConfigFile(),
	} {
		if err := os.RemoveAll(path); err != nil {
			return nil, err
		}
	}
	d.RemoveIfEmpty()
	err = filepath.WalkDir(string(d), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			left = append(left, path)
		}
		return err
	})
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return left, err
}

// RemoveIfEmpty removes the directories of a bundle that hold nothing.
func (d Dir) RemoveIfEmpty() {
	for _, dir := range []string{d.Path(PKIDir), d.Path(PrivateDir), string(d)} {
		_ = syscall.Rmdir(dir)
	}
}
