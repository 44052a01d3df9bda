package snapshot

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/dbfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/store"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/progress"
	"github.com/etcdpivot/etcdpivot/pkg/internal/version"
)

const (
	convertAdvice = "make room there, or name a file on another disk"
	// convertGrowth is room for the few pages that bbolt adds when it changes a record.
	convertGrowth = api.MiB
)

// Conversion says which stock etcd a snapshot is rewritten for, and where to.
type Conversion struct {
	Etcd version.Minor
	// Out is a path on this machine.
	Out string
	// Neighbours and Quota are as in OpenOptions, for the file system of Out.
	Neighbours []datadir.Dir
	Quota      api.Size
	// Progress counts the bytes that have been copied.
	Progress func(done, total int64)
}

// Converted is a plain snapshot that stock etcd restores.
type Converted struct {
	Location string        `json:"location"`
	Etcd     version.Minor `json:"etcdVersion"`
	// SourceEtcd is zero if the source does not record its version.
	SourceEtcd version.Minor `json:"sourceEtcdVersion,omitzero"`
	dbfile.Contents
}

// Check refuses what it can before the snapshot at source is read, which may take minutes.
func (c Conversion) Check(source string) error {
	if !slices.Contains(stockVersions, c.Etcd) {
		return fail.Invalid.Errorf("a snapshot cannot be converted for etcd %s; give --etcd-version from %s to %s", c.Etcd, stockVersions[0], stockVersions[len(stockVersions)-1])
	}
	existing, err := os.Lstat(c.Out)
	if c.Out == "" || c.Out == "-" || strings.HasSuffix(c.Out, "/") || strings.Contains(c.Out, "://") || err == nil && !existing.Mode().IsRegular() {
		return fail.Invalid.Errorf("--out does not name a regular file; give the path of a new file on this machine")
	}
	// A source that is not a local file has no Dir.
	from, _ := api.ParseStore(source)
	if original, err := os.Stat(from.Dir); err == nil && os.SameFile(original, existing) {
		return fail.Invalid.Errorf("%s is the source, which is never changed; give --out another name", c.Out)
	}
	return nil
}

// Write converts a copy of s. The same snapshot always gives the same bytes, so a repeat recognises its own result.
func (c Conversion) Write(ctx context.Context, s *Snapshot) (Converted, error) {
	file, err := store.CreatePending(c.Out)
	if err != nil {
		return Converted{}, err
	}
	defer file.Discard()
	result, err := c.fill(ctx, file, s)
	if errors.Is(err, unix.ENOSPC) {
		err = fmt.Errorf("%w; %s", err, convertAdvice)
	}
	if err = cmp.Or(context.Cause(ctx), err); err != nil {
		return Converted{}, fmt.Errorf("%s was not written: %w", c.Out, err)
	}
	fault.Point("before-converted")
	if sameContent(c.Out, io.NewSectionReader(file, 0, result.Size)) {
		// Replacing it loses nothing, and gives it the right mode.
		err = file.Commit()
	} else {
		err = file.CommitNew()
	}
	if errors.Is(err, fs.ErrExist) {
		err = fail.Unsafe.Errorf("%s exists, and holds something else; remove it, or give --out another name", c.Out)
	}
	return result, err
}

func (c Conversion) fill(ctx context.Context, file store.Pending, s *Snapshot) (Converted, error) {
	dir := filepath.Dir(c.Out)
	guard := store.NewReserveWriter(atomicfile.WriteBehind(file.File), dir, c.Neighbours, c.Quota, convertAdvice)
	need := api.Size(s.Size) + convertGrowth
	if free, err := guard.Free(); err == nil && free < need {
		return Converted{}, fmt.Errorf("it takes %s, and its disk has %s free; %s", need, free, convertAdvice)
	}
	// The hash is checked again, since the new one would hide a change to the source after it was verified.
	if _, err := dbfile.CopyVerified(ctx, guard, progress.Reader(s.Reader(), s.Size, c.Progress)); err != nil {
		return Converted{}, err
	}
	if err := file.Truncate(s.Size - sha256.Size); err != nil {
		return Converted{}, err
	}
	source, size, err := rewriteFor(c.Etcd, file)
	if err == nil {
		size, err = dbfile.Seal(file.File, size)
	}
	if err != nil {
		return Converted{}, err
	}
	contents, err := dbfile.Inspect(file.File, size)
	contents.Taken, contents.Cluster, contents.HashProblem = s.Taken, s.Cluster, s.HashProblem
	return Converted{c.Out, c.Etcd, source, contents}, err
}

// sameContent reports whether the file at path can be read, and holds exactly what want does.
func sameContent(path string, want io.Reader) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	for ours, theirs := make([]byte, dbfile.Chunk), make([]byte, dbfile.Chunk); ; {
		n, ourErr := dbfile.ReadChunk(want, ours)
		m, theirErr := dbfile.ReadChunk(file, theirs)
		if same := ourErr == nil && theirErr == nil && bytes.Equal(ours[:n], theirs[:m]); !same || n < dbfile.Chunk {
			return same
		}
	}
}
