package datadir

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"

	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"
)

// maxRecord is ten times the largest request that a member accepts.
const maxRecord = 16 << 20

// CheckTail distinguishes damage inside the WAL from the torn end that a power cut leaves. etcd mistakes a bad length
// or a zeroed sector for the end, drops all that follows, and votes as if it had never acknowledged any of it.
func (d Dir) CheckTail() error {
	segments, _ := d.segments()
	if len(segments) == 0 {
		return nil
	}
	f, err := os.Open(segments[len(segments)-1])
	if err != nil {
		return err
	}
	defer f.Close()
	offset, index := readToBreak(f)
	var frame [8]byte
	_, _ = f.ReadAt(frame[:], offset)
	// The top byte holds the padding.
	if length := binary.LittleEndian.Uint64(frame[:]) << 8 >> 8; length > maxRecord {
		return fmt.Errorf("the log is unreadable from byte %d of %s", offset, f.Name())
	}
	if blank, err := blankFrom(f, offset); blank || err != nil {
		return err
	}
	if applied := d.applied(); applied > index {
		return fmt.Errorf("the log breaks off at byte %d of %s, after entry %d, although entry %d was applied", offset, f.Name(), index, applied)
	}
	return nil
}

// WALIsEmpty reports whether the WAL exists but has no entry yet.
func (d Dir) WALIsEmpty() bool {
	segments, _ := d.segments()
	if len(segments) != 1 {
		return false
	}
	f, err := os.Open(segments[0])
	if err != nil {
		return false
	}
	defer f.Close()
	_, index := readToBreak(f)
	return index == 0
}

// firstIndexOf reads the raft index at which a segment begins from its name.
func firstIndexOf(segment string) (index uint64, named bool) {
	var sequence uint64
	_, err := fmt.Sscanf(filepath.Base(segment), "%016x-%016x.wal", &sequence, &index)
	return index, err == nil
}

// readToBreak returns the offset at which a segment's valid records end, and the highest raft index up to there.
func readToBreak(segment *os.File) (offset int64, index uint64) {
	if start, named := firstIndexOf(segment.Name()); named && start > 0 {
		index = start - 1
	}
	decoder := wal.NewDecoder(fileutil.NewFileReader(segment))
	for record := new(walpb.Record); decoder.Decode(record) == nil; {
		var entry raftpb.Entry
		var snapshot walpb.Snapshot
		switch record.GetType() {
		case wal.CrcType:
			decoder.UpdateCRC(record.GetCrc())
		case wal.EntryType:
			_ = proto.Unmarshal(record.GetData(), &entry)
		case wal.SnapshotType:
			_ = proto.Unmarshal(record.GetData(), &snapshot)
		}
		index = max(index, entry.GetIndex(), snapshot.GetIndex())
	}
	return decoder.LastOffset(), index
}

func blankFrom(f *os.File, offset int64) (bool, error) {
	rest := io.NewSectionReader(f, offset, endOfData(f, offset)-offset)
	for buf := make([]byte, 1<<20); ; {
		n, err := rest.Read(buf)
		if bytes.Count(buf[:n], []byte{0}) < n {
			return false, nil
		}
		if errors.Is(err, io.EOF) {
			return true, nil
		} else if err != nil {
			return false, err
		}
	}
}

// endOfData returns the offset from which a segment is only preallocated, and need not be read. Ask before reading: what
// the kernel has read ahead counts as data.
func endOfData(f *os.File, offset int64) int64 {
	for {
		data, err := f.Seek(offset, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return offset
		}
		if err == nil {
			offset, err = f.Seek(data, unix.SEEK_HOLE)
		}
		if err != nil {
			return math.MaxInt64
		}
	}
}
