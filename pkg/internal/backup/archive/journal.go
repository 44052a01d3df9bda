package archive

import (
	"bufio"
	"encoding/binary"
	"iter"
	"os"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/catalog"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/changes"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/dbfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/snapshot"
)

// journal is a temporary file with an entry for each change that a replay has passed, so that it need not go back.
//
// An entry is six varints: the position's revision, time and count of keys, the change's kind, and the lengths of
// the key and the record that follow. Both are empty unless the filter wants them.
type journal struct {
	filter Filter
	file   *os.File
	out    *bufio.Writer
	size   int64
	// seeker is that of the last call to seek. It is shown each new entry.
	seeker *seeker
}

func newJournal(filter Filter, opts snapshot.OpenOptions) (*journal, error) {
	file, out, err := opts.TempFile()
	if err != nil {
		return nil, err
	}
	return &journal{filter: filter, file: file, out: bufio.NewWriterSize(out, dbfile.Chunk)}, nil
}

func (j *journal) close() { _ = j.file.Close() }

func (j *journal) take(s step) error {
	if s.Kind == changes.Lease {
		return nil
	}
	j.seeker.admits(s.to)
	key, _, _ := changes.Fields(s.Value)
	record := s.Value
	if !j.filter.Match(key) {
		key, record = nil, nil
	} else if j.filter.KeysOnly || s.Kind == changes.Deletion {
		record = nil
	}
	head := j.out.AvailableBuffer()
	for _, n := range [...]int64{
		s.to.revision, s.to.time.UnixNano(), int64(s.to.keys), int64(s.Kind), int64(len(key)), int64(len(record)),
	} {
		head = binary.AppendVarint(head, n)
	}
	for _, part := range [...][]byte{head, key, record} {
		if _, err := j.out.Write(part); err != nil {
			return err
		}
		j.size += int64(len(part))
	}
	return nil
}

func (j *journal) flush() error { return j.out.Flush() }

func (j *journal) read(read func(entries) error) error {
	return dbfile.Map(j.file, j.size, func(data []byte) error { return read(data) })
}

// seek returns a seeker that has seen the entries so far, and will see those to come.
func (j *journal) seek(point catalog.Point, start position) (*seeker, error) {
	j.seeker = &seeker{point: point, at: start}
	return j.seeker, j.read(func(e entries) error {
		e.changes(j.seeker)(func(dbfile.Change) bool { return true })
		return nil
	})
}

type entries []byte

// changes moves the seeker to its point, and yields the changes on the way that the filter has kept.
func (e entries) changes(s *seeker) iter.Seq[dbfile.Change] {
	return func(yield func(dbfile.Change) bool) {
		number := func() int64 {
			n, length := binary.Varint(e)
			e = e[length:]
			return n
		}
		for len(e) > 0 && s.admits(position{number(), time.Unix(0, number()).UTC(), int(number())}) {
			kind, keyLen, recordLen := changes.Kind(number()), number(), number()
			change := dbfile.Change{Key: e[:keyLen], Record: e[keyLen:][:recordLen], Deletes: kind == changes.Deletion}
			e = e[keyLen+recordLen:]
			if keyLen > 0 && !yield(change) {
				return
			}
		}
	}
}
