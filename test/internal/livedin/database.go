// Package livedin gives tests the database of a large cluster that has been in use, and the load of its kube-apiserver.
// Both are seeded. A database is generated once for each shape, and kept in the user's cache.
package livedin

import (
	"crypto/sha256"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"go.etcd.io/etcd/api/v3/version"

	"github.com/etcdpivot/etcdpivot/test/internal/programs"
)

// sources decide what a database holds, so a change to them makes a new one.
//
//go:embed encoding.go generate.go objects.go resources.go workloads.go
var sources embed.FS

// Database is a generated database. All tests share its files, so none may change them.
type Database struct {
	Shape Shape
	Contents
	dir string
}

// File is the database, without any cluster's metadata.
func (d *Database) File() string { return filepath.Join(d.dir, "db") }

// EncryptionConfig is the file with which kube-apiserver reads the Secrets.
func (d *Database) EncryptionConfig() string { return filepath.Join(d.dir, "encryption.yaml") }

func (d *Database) contentsFile() string { return filepath.Join(d.dir, "contents.json") }

// Open returns the database of that shape, and generates it if the cache lacks it.
func Open(shape Shape) (*Database, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return nil, err
	}
	versions := filepath.Join(cache, "etcdpivot", "livedin", shape.Name)
	d := &Database{Shape: shape, dir: filepath.Join(versions, fingerprint(shape))}
	unlock, err := programs.Lock(versions)
	if err != nil {
		return nil, err
	}
	defer unlock()
	data, err := os.ReadFile(d.contentsFile())
	if errors.Is(err, fs.ErrNotExist) {
		removeUnused(versions)
		return d, d.build()
	}
	if err != nil {
		return nil, err
	}
	return d, errors.Join(json.Unmarshal(data, &d.Contents), os.Chtimes(d.dir, time.Time{}, time.Now()))
}

func fingerprint(shape Shape) string {
	hash := sha256.New()
	fmt.Fprintf(hash, "%#v %s", shape, version.Version)
	files, err := sources.ReadDir(".")
	must(err)
	for _, file := range files {
		source, err := sources.ReadFile(file.Name())
		must(err)
		hash.Write(source)
	}
	return fmt.Sprintf("%x", hash.Sum(nil)[:8])
}

// build writes the contents last, so that an interrupted build is not taken for a whole one.
func (d *Database) build() (err error) {
	if err := errors.Join(os.RemoveAll(d.dir), os.MkdirAll(d.dir, 0o755)); err != nil {
		return err
	}
	if d.Contents, err = generate(d.Shape, d.File()); err != nil {
		return fmt.Errorf("generating the database %q: %w", d.Shape.Name, err)
	}
	unfinished := d.contentsFile() + ".tmp"
	err = errors.Join(
		flush(d.File()),
		os.WriteFile(d.EncryptionConfig(), encryptionConfig(), 0o600),
		os.WriteFile(unfinished, asJSON(d.Contents), 0o644))
	if err != nil {
		return err
	}
	return os.Rename(unfinished, d.contentsFile())
}

func flush(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// removeUnused spares the versions of the last day, which another checkout may be using.
func removeUnused(versions string) {
	entries, _ := os.ReadDir(versions)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > 24*time.Hour {
			_ = os.RemoveAll(filepath.Join(versions, entry.Name()))
		}
	}
}
