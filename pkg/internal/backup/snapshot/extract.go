package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"strconv"
	"strings"

	"github.com/mholt/archives"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/dbfile"
)

const (
	// maxEntries limits the entries of all the archives in a file together.
	maxEntries = 10_000
	// maxZipIndex limits the memory that is used before the first entry can be counted.
	maxZipIndex = 16 * api.MiB
)

// extract searches every file of an archive for a snapshot. No file is ever written to disk under its name in the archive.
func (u *unpacker) extract(ctx context.Context, name string, format archives.Extractor, r io.Reader, depth int) error {
	before := len(u.candidates)
	var failure error
	err := format.Extract(ctx, r, func(ctx context.Context, entry archives.FileInfo) error {
		u.entries++
		if u.entries > maxEntries {
			return u.exceed(fmt.Sprintf("has more than %d entries", maxEntries))
		}
		if !entry.Mode().IsRegular() {
			return nil
		}
		name, known := path.Join(name, entry.NameInArchive), len(u.candidates)
		// The search goes on after a failure, so that all the candidates can be named.
		if err := u.entry(ctx, name, entry, depth); err != nil && !errors.Is(err, dbfile.ErrNotSnapshot) && u.exceeded == nil {
			if failure = cmp.Or(failure, fmt.Errorf("%w (entry %q)", err, entry.NameInArchive)); len(u.candidates) == known {
				u.candidates = append(u.candidates, name)
			}
		}
		return u.exceeded
	})
	switch {
	case failure != nil:
		return failure
	case err != nil:
		return unreadable(err)
	case len(u.candidates) == before:
		return dbfile.ErrNotSnapshot
	}
	return nil
}

func (u *unpacker) entry(ctx context.Context, name string, entry archives.FileInfo, depth int) error {
	content, err := entry.Open()
	if err != nil {
		return unreadable(err)
	}
	defer content.Close()
	return u.layer(ctx, name, content, depth+1)
}

// extractZip copies the archive first, since its index is at its end.
func (u *unpacker) extractZip(ctx context.Context, name string, r io.Reader, depth int) error {
	copied, err := u.newSpool()
	if err != nil {
		return err
	}
	defer copied.file.Close()
	size, err := io.Copy(copied, r)
	if err != nil {
		return err
	}
	entries, index := u.entries, api.Size(0)
	bounded := readerAtFunc(func(p []byte, at int64) (int, error) {
		if index += api.Size(len(p)); u.entries == entries && index > maxZipIndex {
			return 0, u.exceed(fmt.Sprintf("has an index of more than %s", maxZipIndex))
		}
		return copied.file.ReadAt(p, at)
	})
	return u.extract(ctx, name, archives.Zip{}, io.NewSectionReader(bounded, 0, size), depth)
}

type readerAtFunc func([]byte, int64) (int, error)

func (r readerAtFunc) ReadAt(p []byte, at int64) (int, error) { return r(p, at) }

// listEntries quotes the names, because they may contain any character.
func listEntries(names []string) string {
	const most = 20
	var quoted []string
	for _, name := range names[:min(len(names), most)] {
		quoted = append(quoted, strconv.Quote(name))
	}
	if len(names) > most {
		quoted = append(quoted, fmt.Sprintf("and %d more", len(names)-most))
	}
	return strings.Join(quoted, ", ")
}
