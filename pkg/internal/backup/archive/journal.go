package archive

import (
	"bufio"
	"encoding/binary"
	"hash/maphash"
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
	opts   snapshot.OpenOptions
	file   *os.File
	out    *bufio.Writer
	// The journal is compacted when its size passes the limit.
	size, limit int64
	// seeker is that of the last call to seek. It is shown each new entry.
	seeker *seeker
	// floor has the latest revision and the latest time that a compaction has covered.
	floor position
}

// journalLimit keeps a long replay from filling the disk, and is rarely reached unless a whole cluster is selected.
const journalLimit = 512 << 20

// newFile begins an empty file. The caller closes the old one.
func (j *journal) newFile() error {
	file, out, err := j.opts.TempFile()
	if err == nil {
		j.file, j.out, j.size = file, bufio.NewWriterSize(out, dbfile.Chunk), 0
	}
	return err
}

func (j *journal) close() { _ = j.file.Close() }

func (j *journal) write(parts ...[]byte) error {
	for _, part := range parts {
		if _, err := j.out.Write(part); err != nil {
			return err
		}
		j.size += int64(len(part))
	}
	return nil
}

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
	return j.write(head, key, record)
}

func (j *journal) flush() error {
	// Past the point, a compaction would drop the records that the point needs.
	if err := j.out.Flush(); err != nil || j.size <= j.limit || j.seeker.found() {
		return err
	}
	return j.compact()
}

// compact keeps only each key's last entry. Earlier points cannot be shown after that.
func (j *journal) compact() error {
	defer j.file.Close()
	return j.read(func(all entries) error {
		last, seed, count := map[uint64]int{}, maphash.MakeSeed(), 0
		for e := range all.each {
			count++
			last[maphash.Bytes(seed, e.Key)] = count
			j.floor.revision = e.to.revision
			if e.to.time.After(j.floor.time) {
				j.floor.time = e.to.time
			}
		}
		if err := j.newFile(); err != nil {
			return err
		}
		count = 0
		for e := range all.each {
			count++
			if last[maphash.Bytes(seed, e.Key)] != count {
				continue
			}
			if err := j.write(e.encoded); err != nil {
				return err
			}
		}
		j.limit = max(j.limit, 2*j.size)
		return j.out.Flush()
	})
}

// holds reports whether no compaction has gone past the point.
func (j *journal) holds(point catalog.Point) bool {
	if point.Revision > 0 {
		return point.Revision >= j.floor.revision
	}
	return !point.Time.Before(j.floor.time)
}

func (j *journal) read(read func(entries) error) error {
	return dbfile.Map(j.file, j.size, func(data []byte) error { return read(data) })
}

// seek returns a seeker that has seen the entries so far, and will see those to come.
func (j *journal) seek(point catalog.Point, start position) (*seeker, error) {
	j.seeker = &seeker{point: point, at: start}
	return j.seeker, j.read(func(all entries) error {
		all.each(func(e entry) bool { return j.seeker.admits(e.to) })
		return nil
	})
}

type entry struct {
	dbfile.Change
	to      position
	encoded []byte
}

// entries are the bytes of a journal.
type entries []byte

func (all entries) each(yield func(entry) bool) {
	rest := all
	number := func() int64 {
		n, length := binary.Varint(rest)
		rest = rest[length:]
		return n
	}
	for len(rest) > 0 {
		e := entry{encoded: rest}
		e.to = position{number(), time.Unix(0, number()).UTC(), int(number())}
		kind, keyLen, recordLen := changes.Kind(number()), number(), number()
		e.Change = dbfile.Change{Key: rest[:keyLen], Record: rest[keyLen:][:recordLen], Deletes: kind == changes.Deletion}
		rest = rest[keyLen+recordLen:]
		e.encoded = e.encoded[:len(e.encoded)-len(rest)]
		if !yield(e) {
			return
		}
	}
}

// upTo yields the changes that the filter has kept, up to a revision.
func (all entries) upTo(revision int64) iter.Seq[dbfile.Change] {
	return func(yield func(dbfile.Change) bool) {
		all.each(func(e entry) bool { return e.to.revision <= revision && (len(e.Key) == 0 || yield(e.Change)) })
	}
}
