package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"filippo.io/age"
	"github.com/cespare/xxhash/v2"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/meter"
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
	// S3 says how an s3:// store is reached.
	S3 api.S3 `json:"s3,omitzero"`
	// Neighbours are data directories that may share a file system with a directory store. Save leaves them room.
	Neighbours []datadir.Dir `json:"neighbours,omitempty"`
	// Quota is the size that a neighbour's database can grow to, or 0 if that is unknown.
	Quota api.Size `json:"quota,omitempty"`
	// Progress is told how much of the source has been read.
	Progress func(done, total int64) `json:"-"`

	// saved, if set, must succeed too for the snapshot to count.
	saved func(context.Context, store, Info) error
}

// Save streams a snapshot to the store, reads it back, and only then prunes, unless a neighbour needs the room.
// If only the pruning fails, it returns the snapshot's Info beside the error. It returns even if the store hangs.
func Save(ctx context.Context, store string, source Source, opts Options) (Info, error) {
	wd := newWatchdog()
	s, err := openStore(store, opts.S3, wd)
	if err != nil {
		return Info{}, err
	}
	defer s.close()
	return (&saver{store: s, watchdog: wd, source: source, opts: opts}).save(ctx)
}

// saver is one call of Save.
type saver struct {
	store    store
	watchdog watchdog
	source   Source
	opts     Options

	// result is what has been done so far. The work may still be running when it is read.
	mu     sync.Mutex
	result Info
}

func (s *saver) note(change func(result *Info)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.result)
	s.watchdog.reset()
}

func (s *saver) save(ctx context.Context) (Info, error) {
	recipients, err := api.ParseRecipients(s.opts.Recipients)
	if err != nil {
		return Info{}, fail.Invalid.Wrap(err)
	}
	wanted := Info{Cluster: s.opts.Cluster, Taken: fault.Now(), Format: Format, Compressed: s.opts.Compress, Encrypted: len(recipients) > 0}
	info, ok := parseName(wanted.name())
	if !ok {
		return Info{}, fail.Invalid.Errorf("%q cannot name a snapshot; give the cluster's name as its config has it", s.opts.Cluster)
	}
	info.Cluster, info.Location = s.opts.Cluster, s.store.locate(info.Name)

	err = s.watchdog.run(ctx, func(ctx context.Context) (err error) {
		if info.Size, err = s.put(ctx, info.Name, recipients); err == nil && s.opts.saved != nil {
			err = s.opts.saved(ctx, s.store, info)
		}
		if err != nil {
			return causeOf(ctx, err)
		}
		s.note(func(result *Info) {
			info.Pruned = result.Pruned
			*result = info
		})
		return s.prune(ctx, info)
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	switch result := s.result; {
	case err == nil:
		return result, nil
	case result.Location != "":
		return result, fmt.Errorf("%s was saved, but older snapshots were not pruned: %w", result.Location, err)
	case len(result.Pruned) > 0:
		return Info{}, fmt.Errorf("no snapshot was saved to %s, though older ones were pruned to make room (%d): %w", s.store.locate(""), len(result.Pruned), err)
	}
	return Info{}, fmt.Errorf("no snapshot was saved to %s, and none was pruned: %w", s.store.locate(""), err)
}

// put stores the snapshot and reads it back.
func (s *saver) put(ctx context.Context, name string, recipients []age.Recipient) (size int64, err error) {
	written := xxhash.New()
	// The source is opened only once the store has proved writable: an open stream holds up defragmentation.
	fill := func(w io.Writer) error {
		if dir, local := s.store.(directory); local {
			guard := newReserveWriter(w, dir.path, s.opts.Neighbours, s.opts.Quota, "make room, or put the store on another disk")
			guard.makeRoom = func() (bool, error) { return s.pruneForRoom(ctx) }
			w = guard
		}
		stream, size, err := s.source(ctx)
		if err != nil {
			return err
		}
		// Close the member's stream on cancellation, even while a write to the store hangs.
		hangUp := sync.OnceFunc(func() { _ = stream.Close() })
		defer hangUp()
		defer context.AfterFunc(ctx, hangUp)()
		return pack(ctx, io.MultiWriter(w, written), s.watchdog.reader(meter.Reader(stream, size, s.opts.Progress)), s.opts.Compress, recipients)
	}
	check := func(stored io.Reader) (err error) {
		size, err = readBack(ctx, s.watchdog.reader(stored), written.Sum64())
		return err
	}
	err = s.store.put(ctx, name, fill, check)
	return size, err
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
