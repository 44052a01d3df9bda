package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"filippo.io/age"
	"github.com/cespare/xxhash/v2"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/catalog"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/dbfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/store"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/progress"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Source opens a member's snapshot.
type Source func(context.Context) (Stream, error)

// Stream is etcd's snapshot: the database followed by its SHA-256.
type Stream struct {
	io.ReadCloser
	// Size is 0 if it is unknown.
	Size int64
	Label
}

// Options say how a store is written to.
type Options struct {
	Shelf
	Reason   catalog.Reason `json:"reason,omitempty"`
	Policy   catalog.Policy `json:"policy,omitzero"`
	Compress bool           `json:"compress,omitempty"`
	// Recipients are age public keys.
	Recipients []string `json:"recipients,omitempty"`
	// Elsewhere is what the other nodes' own stores hold. The policy counts those snapshots too.
	Elsewhere []catalog.Listing `json:"elsewhere,omitempty"`
	// Neighbours are data directories that may share a file system with a directory store. Save leaves them room.
	Neighbours []datadir.Dir `json:"neighbours,omitempty"`
	// Quota is the size that a neighbour's database can grow to, or 0 if that is unknown.
	Quota api.Size `json:"quota,omitempty"`
	// OnNode leaves the kubelet its share of the disk too.
	OnNode bool `json:"onNode,omitempty"`
	// Progress is told how much of the source has been read.
	Progress func(done, total int64) `json:"-"`
	// AfterSave, if set, runs before the pruning. It must succeed too for the snapshot to count.
	AfterSave func(context.Context, store.Store, catalog.Snapshot) error `json:"-"`
}

// Saved is a snapshot that has been stored and read back.
type Saved struct {
	catalog.Snapshot
	// Pruned holds the locations of the snapshots that were removed. Shed is set if some backups went before their time.
	Pruned []string    `json:"pruned,omitempty"`
	Shed   *state.Shed `json:"shed,omitempty"`
	// MisdatedOthers holds the locations of the misdated snapshots that are left in the store.
	MisdatedOthers []string `json:"misdatedOthers,omitempty"`
}

// Save streams a snapshot to the store, reads it back, and only then prunes, unless it needs the room.
// If only the pruning fails, it returns the snapshot beside the error. It returns even if the store hangs.
func Save(ctx context.Context, source Source, opts Options) (Saved, error) {
	w, err := newWriter(opts)
	if err != nil {
		return Saved{}, err
	}
	defer w.store.Close()
	return w.save(ctx, source)
}

// writer is one job that changes a store.
type writer struct {
	Options
	store    store.Store
	watchdog store.Watchdog

	// result is what has been done so far. The work may still be running when it is read.
	mu     sync.Mutex
	result Saved
}

func newWriter(opts Options) (w *writer, err error) {
	w = &writer{Options: opts, watchdog: store.NewWatchdog()}
	w.store, err = opts.Open(w.watchdog)
	return w, err
}

func (w *writer) note(change func(result *Saved)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change(&w.result)
	w.watchdog.Reset()
}

func (w *writer) save(ctx context.Context, source Source) (Saved, error) {
	recipients, err := api.ParseRecipients(w.Recipients)
	if err != nil {
		return Saved{}, fail.Invalid.Wrap(err)
	}
	snapshot, ok := catalog.NewSnapshot(w.Origin.Cluster, w.Now(), w.Compress, len(recipients) > 0)
	if !ok {
		return Saved{}, fail.Invalid.Errorf("%q cannot name a snapshot; give the cluster's name as its config has it", w.Origin.Cluster)
	}
	snapshot.Location, snapshot.Reason = w.store.Locate(snapshot.Name), w.Reason

	err = w.watchdog.Run(ctx, func(ctx context.Context) error {
		err := w.put(ctx, &snapshot, func(dst io.Writer, room *budget) error { return w.fill(ctx, dst, room, source, &snapshot, recipients) })
		if err == nil && w.AfterSave != nil {
			err = w.AfterSave(ctx, w.store, snapshot)
		}
		if err != nil {
			return store.CauseOf(ctx, err)
		}
		w.note(func(result *Saved) { result.Snapshot = snapshot })
		return w.prune(ctx, snapshot.Name)
	})
	w.mu.Lock()
	defer w.mu.Unlock()
	switch result := w.result; {
	case err == nil:
		return result, nil
	case result.Location != "":
		return result, fmt.Errorf("%s was saved, but older snapshots were not pruned: %w", result.Location, err)
	case len(result.Pruned) > 0:
		return result, fmt.Errorf("no snapshot was saved to %s, though older ones were pruned to make room (%d): %w", w.store.Locate(""), len(result.Pruned), err)
	}
	return w.result, fmt.Errorf("no snapshot was saved to %s, and none was pruned: %w", w.store.Locate(""), err)
}

// fill opens the source only once the store has proved writable: an open stream holds up defragmentation.
func (w *writer) fill(ctx context.Context, dst io.Writer, room *budget, source Source, snapshot *catalog.Snapshot, recipients []age.Recipient) error {
	stream, err := source(ctx)
	if err != nil {
		return err
	}
	// Close the member's stream on cancellation, even while a write to the store hangs.
	hangUp := sync.OnceFunc(func() { _ = stream.Close() })
	defer hangUp()
	defer context.AfterFunc(ctx, hangUp)()
	// Only the member knows whose data it sends, and so whose backups may be pruned.
	stream.Origin.Cluster = w.Origin.Cluster
	w.Origin, snapshot.Origin, snapshot.Revision, snapshot.Fingerprint = stream.Origin, stream.Origin, stream.Tip.Revision, stream.Tip.Sum
	snapshot.Origin.Cluster = ""
	var read int64
	counted := progress.Reader(progress.Reader(stream, stream.Size, w.Progress), 0, func(done, _ int64) { read = done })
	dst = room.guard(dst, func() (int64, int64) { return read, stream.Size })
	return pack(ctx, dst, w.watchdog.Reader(counted), w.Compress, recipients)
}

// put stores a snapshot, reads it back, and writes its note. If the snapshot has a sum already, the bytes must match it.
func (w *writer) put(ctx context.Context, s *catalog.Snapshot, fill func(io.Writer, *budget) error) error {
	written := xxhash.New()
	err := w.store.Put(ctx, s.Name, func(dst io.Writer) error {
		room := w.budgetFor(w.store, func() (catalog.Catalog, error) { return w.own(ctx) }, func(doomed catalog.Catalog) error { return w.remove(ctx, doomed) })
		defer w.note(func(result *Saved) { result.Shed = room.shed })
		return fill(io.MultiWriter(dst, written), room)
	}, func(stored io.Reader) error {
		sum, size, err := hashAll(ctx, w.watchdog.Reader(stored))
		switch {
		case err != nil:
			return fmt.Errorf("reading it back: %w", err)
		case sum != written.Sum64():
			return errors.New("what was read back differs from what was written; check the store's disks, or use another store")
		case s.Sum != 0 && sum != s.Sum:
			return errors.New("it is not what was saved, and so is damaged")
		}
		s.Sum, s.Size = sum, size
		return nil
	})
	// A snapshot of stock etcd has no origin to note.
	if err != nil || s.Origin.Lineage == 0 {
		return err
	}
	return w.store.Write(ctx, s.NoteName(), nil)
}

// own returns the backups that are the writer's to prune. A command also prunes those that do not say whose they are, as it always has.
func (w *writer) own(ctx context.Context) (catalog.Catalog, error) {
	c, err := w.ReadCatalog(ctx, w.store, w.Policy.Window > 0, w.Elsewhere...)
	if w.Policy.For == catalog.Schedule {
		return c.Of(w.Origin.Lineage), err
	}
	return c.Of(w.Origin.Lineage, 0), err
}

// prune removes what the policy does not keep, and records which of the remaining snapshots are misdated.
func (w *writer) prune(ctx context.Context, saved string) error {
	own, err := w.own(ctx)
	if err != nil && w.Policy.Keep > 0 {
		return err
	}
	// The snapshot just saved counts as the newest, because this host's clock may be behind.
	if i := slices.IndexFunc(own.Snapshots, func(s catalog.Snapshot) bool { return s.Name == saved }); i >= 0 {
		own.Snapshots = slices.Concat(own.Snapshots[:i], own.Snapshots[i+1:], own.Snapshots[i:i+1])
	}
	surplus := own.Surplus(w.Policy)
	for _, s := range own.Without(surplus).Snapshots {
		if s.Misdated && s.Here() {
			w.note(func(result *Saved) { result.MisdatedOthers = append(result.MisdatedOthers, s.Location) })
		}
	}
	return w.remove(ctx, surplus)
}

func (w *writer) remove(ctx context.Context, doomed catalog.Catalog) error {
	for _, file := range doomed.Files() {
		// An abandoned save may wake long after it was reported.
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err := w.store.Remove(ctx, file.Name); err != nil {
			return err
		}
		w.note(func(result *Saved) {
			if _, isSnapshot := catalog.ParseName(file.Name); isSnapshot {
				result.Pruned = append(result.Pruned, w.store.Locate(file.Name))
			}
		})
	}
	return nil
}

// hashAll hashes stored bytes, which needs no private key. It guards against accidents, so a fast hash will do.
func hashAll(ctx context.Context, stored io.Reader) (sum uint64, size int64, err error) {
	hash, buf := xxhash.New(), make([]byte, dbfile.Chunk)
	for n := dbfile.Chunk; n == dbfile.Chunk; size += int64(n) {
		if n, err = dbfile.ReadChunk(stored, buf); err != nil || ctx.Err() != nil {
			return 0, 0, store.CauseOf(ctx, err)
		}
		_, _ = hash.Write(buf[:n])
	}
	return hash.Sum64(), size, nil
}
