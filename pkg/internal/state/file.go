package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"reflect"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
)

// formatOf returns the format version that a file of T is written in. Every earlier one is read too.
func formatOf[T any]() int {
	if reflect.TypeFor[T]() == reflect.TypeFor[Record]() {
		return 2
	}
	return 1
}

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
	content, found, err := s.read(formatOf[T]())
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
func (s File[T]) ReadOrZero() (content T, _ error) {
	switch read, _, err := s.Read(); {
	case err == nil:
		return read, nil
	case errors.Is(err, ErrNewer):
		return content, err
	}
	return content, nil
}

// Write replaces the file durably.
func (s File[T]) Write(content T) error { return s.write(content, atomicfile.Public) }

// WriteSecret is Write for a file that only its owner may read.
func (s File[T]) WriteSecret(content T) error { return s.write(content, atomicfile.Secret) }

func (s File[T]) write(content T, mode fs.FileMode) error {
	data, err := json.MarshalIndent(envelope[T]{formatOf[T](), content}, "", "  ")
	if err != nil {
		return err
	}
	return atomicfile.Write(string(s), append(data, '\n'), mode)
}
