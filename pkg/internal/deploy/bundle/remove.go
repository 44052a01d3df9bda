package bundle

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// Remove deletes a host's bundle, and returns the files that are left because etcdpivot did not write them. One of those may be
// the only copy of a key. The issuer and the config go last, so that a run that is cut short leaves a bundle that still opens.
func (d Dir) Remove() (left []string, err error) {
	own := []string{d.Path(ManifestsDir), d.Path(SystemdDir), d.Path(GatewayDir), d.Path(StateDir), d.BothRootsFile(), d.CAFile()}
	for _, path := range slices.Concat(own, d.keys(), []string{d.ConfigFile()}) {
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

// keys lists what holds a key that etcdpivot has made, the issuer last.
func (d Dir) keys() []string {
	client := d.APIServerClient()
	return []string{
		d.EjectDir(), string(d.PublisherTokenFile()), d.Host().Key, d.Applying().Key, d.APIServerClientOriginal().Key,
		client.Key, client.Cert, client.SwapDir(), d.Issuer().Key,
	}
}

// RemoveKeys leaves a host's bundle that opens no port.
func (d Dir) RemoveKeys() (err error) {
	for _, path := range d.keys() {
		err = errors.Join(err, os.RemoveAll(path))
	}
	return err
}
