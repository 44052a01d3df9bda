package datadir

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	etcddir "go.etcd.io/etcd/server/v3/storage/datadir"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
)

// SetAsideDir is the directory, in each root, that holds what was set aside.
const SetAsideDir = "set-aside"

const reasonFile, noticeFile = "reason.txt", "notice.txt"

// SetAside moves the data into a dated directory on the same disk, with the reason
// beside it, and returns that directory. It is itself a data directory that etcd's tools open.
func (d Dir) SetAside(reason string, now time.Time) (string, error) {
	return d.setAside(reason, now, reasonFile)
}

// SetAsideWithNotice is SetAside for data that a person should look at. Notices names it, and nothing erases it.
func (d Dir) SetAsideWithNotice(reason string, now time.Time) (string, error) {
	return d.setAside(reason, now, reasonFile, noticeFile)
}

// Notices says of each such copy why it was made, and where it lies.
func (d Dir) Notices() (notices []string) {
	for _, aside := range d.SetAsideCopies() {
		if reason, err := os.ReadFile(filepath.Join(aside.Data, noticeFile)); err == nil {
			notices = append(notices, fmt.Sprintf("%s; its data is kept in %s", bytes.TrimSpace(reason), aside.Data))
		}
	}
	return notices
}

// SetAsideCopies lists the dated directories, the oldest first.
func (d Dir) SetAsideCopies() (copies []Dir) {
	entries, _ := os.ReadDir(filepath.Join(d.Data, SetAsideDir))
	for _, entry := range entries {
		copies = append(copies, d.within(filepath.Join(SetAsideDir, entry.Name())))
	}
	return copies
}

// within returns the directory of the same shape that has that name in each root.
func (d Dir) within(name string) Dir {
	inner := Dir{Data: filepath.Join(d.Data, name)}
	if d.WALRoot != "" {
		inner.WALRoot = filepath.Join(d.WALRoot, name)
	}
	return inner
}

func (d Dir) setAside(reason string, now time.Time, files ...string) (string, error) {
	name := filepath.Join(SetAsideDir, now.UTC().Format("20060102T150405.000Z"))
	for _, from := range d.parts() {
		if _, err := os.Lstat(from); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		root := filepath.Dir(from)
		to := filepath.Join(root, name)
		for _, file := range files {
			if err := atomicfile.Write(filepath.Join(to, file), []byte(reason+"\n"), atomicfile.Secret); err != nil {
				return "", err
			}
		}
		if err := os.Rename(from, filepath.Join(to, filepath.Base(from))); err != nil {
			return "", err
		}
		if err := errors.Join(atomicfile.SyncDir(to), atomicfile.SyncDir(root)); err != nil {
			return "", err
		}
	}
	// The next member may need this room at once. A failure costs only room, and the agent tries again.
	aside := d.within(name)
	_ = aside.DropPadding()
	return aside.Data, nil
}

// HoldsAnything reports whether there is something to set aside, usable or not.
func (d Dir) HoldsAnything() bool {
	return slices.ContainsFunc(d.parts(), func(path string) bool {
		_, err := os.Lstat(path)
		return !errors.Is(err, fs.ErrNotExist)
	})
}

// parts lists etcd's directories. The WAL comes last, because it identifies the data's owner if a move is interrupted.
func (d Dir) parts() []string {
	if d.WALRoot != "" {
		return []string{etcddir.ToMemberDir(d.Data), d.WAL()}
	}
	return []string{etcddir.ToMemberDir(d.Data)}
}

// Adopt moves the data of a directory of the same shape into this one, which must be empty.
func (d Dir) Adopt(from Dir) error {
	for i, to := range d.parts() {
		if err := os.Rename(from.parts()[i], to); err != nil {
			return err
		}
		if err := atomicfile.SyncDir(filepath.Dir(to)); err != nil {
			return err
		}
	}
	return nil
}
