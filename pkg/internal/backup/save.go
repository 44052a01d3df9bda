package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/meter"
)

// Source opens etcd's snapshot stream: the database followed by its SHA-256. The size is 0 if unknown.
type Source func(context.Context) (stream io.ReadCloser, size int64, err error)

// Options say how a snapshot is saved.
type Options struct {
	Cluster string `json:"cluster"`
	// Keep is how many of the cluster's snapshots the store is left with. 0 prunes nothing.
	Keep     int  `json:"keep,omitempty"`
	Compress bool `json:"compress,omitempty"`
	// Recipients are age public keys.
	Recipients []string `json:"recipients,omitempty"`
	// Neighbours are data directories that may share a file system with a directory store. Save leaves them room.
	Neighbours []datadir.Dir `json:"neighbours,omitempty"`
	// Quota is the size that a neighbour's database can grow to, or 0 if that is unknown.
	Quota api.Size `json:"quota,omitempty"`
	// Progress is told how much of the source has been read.
	Progress func(done, total int64) `json:"-"`
}

// Save streams a snapshot to the store, reads it back, and only then prunes.
// If only the pruning fails, it returns the snapshot's Info beside the error.
func Save(ctx context.Context, store string, source Source, opts Options) (Info, error) {
	s, err := openStore(store)
	if err != nil {
		return Info{}, err
	}
	defer s.close()
	return save(ctx, s, source, opts)
}

func save(ctx context.Context, s store, source Source, opts Options) (Info, error) {
	recipients, err := api.ParseRecipients(opts.Recipients)
	if err != nil {
		return Info{}, fail.Invalid.Wrap(err)
	}
	wanted := Info{Cluster: opts.Cluster, Taken: time.Now(), Format: Format, Compressed: opts.Compress, Encrypted: len(recipients) > 0}
	info, ok := parseName(wanted.name())
	if !ok {
		return Info{}, fail.Invalid.Errorf("%q cannot name a snapshot; give the cluster's name as its config has it", opts.Cluster)
	}
	info.Location = s.locate(info.Name)

	// The source is opened only once the store has proved writable: an open stream holds up defragmentation.
	written := xxhash.New()
	fill := func(w io.Writer) error {
		stream, size, err := source(ctx)
		if err != nil {
			return err
		}
		defer stream.Close()
		return pack(ctx, io.MultiWriter(w, written), meter.Reader(stream, size, opts.Progress), opts.Compress, recipients)
	}
	check := func(stored io.Reader) (err error) {
		info.Size, err = readBack(ctx, stored, written.Sum64())
		return err
	}
	if err := s.put(ctx, info.Name, fill, check); err != nil {
		return Info{}, fmt.Errorf("no snapshot was saved to %s, and none was pruned: %w", s.locate(""), causeOf(ctx, err))
	}
	if info.Pruned, err = prune(ctx, s, info, opts.Keep); err != nil {
		return info, fmt.Errorf("%s was saved, but older snapshots were not pruned: %w", info.Location, err)
	}
	return info, nil
}

// causeOf prefers the reason for an interruption to whatever broke because of it.
func causeOf(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// readBack compares the stored bytes with those written, which needs no private key.
// It guards against accidents, so a fast hash will do.
func readBack(ctx context.Context, stored io.Reader, want uint64) (size int64, err error) {
	hash, buf := xxhash.New(), make([]byte, chunk)
	for n := chunk; n == chunk; size += int64(n) {
		if n, err = readChunk(stored, buf); err != nil || ctx.Err() != nil {
			return 0, fmt.Errorf("reading it back: %w", causeOf(ctx, err))
		}
		_, _ = hash.Write(buf[:n])
	}
	if hash.Sum64() != want {
		return 0, errors.New("what was read back differs from what was written; check the store's disks, or use another store")
	}
	return size, nil
}

// prune spares saved by name and not by age, for this host's clock may be behind.
// It leaves a newer format to the etcdpivot that can read it.
func prune(ctx context.Context, s store, saved Info, keep int) (pruned []string, err error) {
	if keep <= 0 {
		return nil, nil
	}
	others, err := list(ctx, s, saved.Cluster)
	if err != nil {
		return nil, err
	}
	others = slices.DeleteFunc(others, func(i Info) bool { return i.Name == saved.Name || i.Format > Format })
	for _, old := range others[:max(len(others)-(keep-1), 0)] {
		if err := s.remove(ctx, old.Name); err != nil {
			return pruned, err
		}
		pruned = append(pruned, old.Location)
	}
	return pruned, nil
}
