package datadir

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"

	"go.etcd.io/etcd/client/pkg/v3/fileutil"
)

// minPadding is the least that is worth reading a segment for.
const minPadding = 4096

// DropPadding frees what etcd has allocated for a log that will not grow again: the spare segment, and the zeros that end
// the last. That loses no byte that etcd wrote, so it suits any copy that was set aside, even a damaged one.
func (d Dir) DropPadding() error {
	err := d.CheckUnlocked()
	if err != nil {
		return err
	}
	names, _ := fileutil.ReadDir(d.WAL())
	for _, name := range names {
		switch path := filepath.Join(d.WAL(), name); filepath.Ext(name) {
		case ".tmp":
			err = errors.Join(err, os.Remove(path))
		// etcd keeps a segment under the second name before it repairs it.
		case ".wal", ".broken":
			err = errors.Join(err, truncatePadding(path))
		}
	}
	return err
}

func truncatePadding(segment string) error {
	f, err := os.OpenFile(segment, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	written, err := endOfNonZero(f, info.Size())
	if err != nil || info.Size()-written < minPadding {
		return err
	}
	// A record may itself end in zeros. Where one is torn or damaged, its end is not known.
	end, _ := readToBreak(f)
	if written > end {
		end = written + maxRecord
	}
	if end == 0 || end >= info.Size() {
		return nil
	}
	return f.Truncate(end)
}

// endOfNonZero returns the offset from which a file of that size holds only zeros.
func endOfNonZero(f *os.File, size int64) (int64, error) {
	buf, zeros := make([]byte, 64<<10), make([]byte, 64<<10)
	for size > 0 {
		chunk := buf[:min(size, int64(len(buf)))]
		size -= int64(len(chunk))
		if _, err := f.ReadAt(chunk, size); err != nil {
			return 0, err
		}
		if !bytes.Equal(chunk, zeros[:len(chunk)]) {
			return size + int64(len(bytes.TrimRight(chunk, "\x00"))), nil
		}
	}
	return 0, nil
}
