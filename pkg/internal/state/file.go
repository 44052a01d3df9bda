package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
)

const (
	// format is the format version of every File.
	format = 1
	// guardedFormat is that of a RecordFile that the first release must refuse. The content is the same.
	guardedFormat = 2
)

// ErrNewer is in the error for a file that a later release wrote.
var ErrNewer = errors.New("run the newer etcdpivot that wrote it")

// File is the path of a JSON file that holds a T under a format version.
type File[T any] string

type envelope[T any] struct {
	Format int `json:"format"`
	Data   T   `json:"data"`
}

// Read returns the file's content, and whether there is a file.
func (s File[T]) Read() (T, bool, error) {
	content, found, err := s.read(format)
	return content.Data, found, err
}

func (s File[T]) read(newest int) (envelope[T], bool, error) {
	var content envelope[T]
	data, err := os.ReadFile(string(s))
	if errors.Is(err, fs.ErrNotExist) {
		return content, false, nil
	}
	if err != nil {
		return content, false, err
	}
	// The version is read alone first: a newer file need not parse as ours.
	var header envelope[json.RawMessage]
	if json.Unmarshal(data, &header) == nil && header.Format > newest {
		return content, true, fmt.Errorf("%s has format %d, and this etcdpivot reads up to %d; %w", s, header.Format, newest, ErrNewer)
	}
	// Require the data field: without it, a record would read as that of a host that was never a member.
	if err := json.Unmarshal(data, &content); err != nil || content.Format < 1 || header.Data == nil {
		return content, true, fmt.Errorf("%s is damaged; move it away, and this host asks the cluster for what it held", s)
	}
	return content, true, nil
}

// ReadOrZero is for a file that the host can do without. One that cannot be read counts as absent, unless its format is newer.
func (s File[T]) ReadOrZero() (T, error) { return orZero(s.Read()) }

func orZero[T any](read T, _ bool, err error) (content T, _ error) {
	switch {
	case err == nil:
		return read, nil
	case errors.Is(err, ErrNewer):
		return content, err
	}
	return content, nil
}

// Write replaces the file durably.
func (s File[T]) Write(content T) error { return s.write(envelope[T]{format, content}) }

func (s File[T]) write(content envelope[T]) error {
	data, err := json.MarshalIndent(content, "", "  ")
	if err != nil {
		return err
	}
	return atomicfile.Write(string(s), append(data, '\n'), atomicfile.Public)
}

// RecordFile is the File of a host's Record. While the cluster state uses a feature it has a format that the
// first release refuses, so that its agent cannot start. The state's own file must stay readable to its gateway.
type RecordFile string

// Read returns the record, and whether there is a file.
func (s RecordFile) Read() (Record, bool, error) {
	content, found, err := File[Record](s).read(guardedFormat)
	return content.Data, found, err
}

// ReadOrZero counts a file that cannot be read as absent, unless its format is newer.
func (s RecordFile) ReadOrZero() (Record, error) { return orZero(s.Read()) }

// Write replaces the file durably, in the format for a cluster state that uses these features.
func (s RecordFile) Write(r Record, used Features) error {
	if len(used) > 0 {
		return File[Record](s).write(envelope[Record]{guardedFormat, r})
	}
	return File[Record](s).Write(r)
}

// Guarded reports whether the file keeps the first release's agent from starting.
func (s RecordFile) Guarded() bool {
	content, _, err := File[Record](s).read(guardedFormat)
	return err == nil && content.Format == guardedFormat
}
