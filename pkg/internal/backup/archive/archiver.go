// Package archive copies every change of a cluster to a store, and replays those changes onto a snapshot.
package archive

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/catalog"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/changes"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/store"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const (
	// pollInterval is how often the archiver reads the member, and so how exact the times in the archive are.
	pollInterval = 250 * time.Millisecond
	// bufferBytes is how much it collects for one segment. Beyond that the changes wait in etcd's own history.
	bufferBytes = 4 << 20
	// A hash of the key space is followed by a pause of restFactor times its length, and a listing by one of listingRest.
	restFactor, listingRest = 100, 20
	// auditInterval is the least time between two listings of a whole chain.
	auditInterval = 30 * time.Second
	retryPause    = time.Second
)

// Member is the etcd that an archive is read from.
type Member interface {
	Changes(ctx context.Context, from int64) (state.Changes, error)
	Hash(ctx context.Context, revision int64) (uint64, error)
	// Holds reports whether the tip is in the cluster's past, as far as that can be told.
	Holds(ctx context.Context, tip state.Tip) (bool, error)
}

// Archiver copies every change of one cluster to a store.
type Archiver struct {
	store   store.Store
	member  Member
	opts    backup.Options
	wrapper backup.Wrapper
	changed wake.Signal

	mu sync.Mutex
	// next is the revision to read, or 0 until the store has been listed.
	next               int64
	collected, sending batch
	// stored is the revision that a chain must reach, and resumed the one that the last gap ended at.
	stored, resumed int64
	// readAt is when the member last had nothing more. gapSince is zero while a chain reaches stored, and brokenAt is where it ended.
	// All of the archiver's times are read from the monotonic clock. The wall clock only dates the changes.
	readAt, gapSince, brokenAt time.Time
	readErr, writeErr, listErr error
	// own is the last listing, and clockOffset replaces that of the options.
	own         catalog.Catalog
	clockOffset time.Duration
	fork        *state.Fork
	shed        *state.Shed
}

// batch is the records of one segment.
type batch struct {
	catalog.Piece
	fingerprint uint64
	records     []byte
	// since is a time before its first change.
	since time.Time
}

// NewArchiver returns one that is ready to Run. It prunes only to make room, since the archive is pruned after each snapshot.
func NewArchiver(member Member, opts backup.Options) (*Archiver, error) {
	recipients, err := api.ParseRecipients(opts.Recipients)
	if err != nil {
		return nil, err
	}
	s, err := opts.Open(nil)
	if err != nil {
		return nil, err
	}
	return &Archiver{
		store: s, member: member, opts: opts, wrapper: backup.Wrapper{Compress: opts.Compress, Recipients: recipients},
		readAt: time.Now(), clockOffset: opts.ClockOffset,
	}, nil
}

// now needs the lock.
func (a *Archiver) now() time.Time { return fault.Now().Add(a.clockOffset) }

// Run returns when ctx ends. No failure stops it.
func (a *Archiver) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer a.store.Close()
	defer running.Wait()
	running.Go(func() { a.audit(ctx) })
	running.Go(func() { a.upload(ctx) })
	for more := false; more && ctx.Err() == nil || wake.Sleep(ctx, min(pollInterval, a.opts.Policy.Interval)); {
		more = a.collect(ctx)
	}
}

// State says how much would be lost now. It takes the present Shelf.ClockOffset.
func (a *Archiver) State(clockOffset time.Duration) state.ArchiveState {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.clockOffset = clockOffset
	s := state.ArchiveState{Checked: a.next > 0, Revision: a.stored, Fork: a.fork, Shed: a.shed}
	s.Unsaved = time.Since(cmp.Or(a.brokenAt, a.sending.since, a.collected.since, a.readAt))
	if !a.gapSince.IsZero() {
		s.GapFor = time.Since(a.gapSince)
	}
	if err := cmp.Or(a.writeErr, a.listErr, a.readErr); err != nil {
		s.Problem = err.Error()
	}
	return s
}

// collect reads one batch from the member, and reports whether more is waiting.
func (a *Archiver) collect(ctx context.Context) (more bool) {
	a.mu.Lock()
	from, paused := a.next, len(a.collected.records) >= bufferBytes || a.fork != nil
	a.mu.Unlock()
	if from == 0 || paused {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, store.StallLimit)
	defer cancel()
	asked := time.Now()
	read, err := a.member.Changes(ctx, from)
	a.mu.Lock()
	defer a.mu.Unlock()
	switch b := &a.collected; {
	case err != nil:
	case read.Resume > 0 && b.records == nil:
		klog.InfoS("The archive has a gap, which a new snapshot will close", "from", from, "to", read.Resume-1)
		a.next, a.resumed, a.stored = read.Resume, read.Resume-1, read.Resume-1
		// A snapshot that began before now may not close this gap.
		a.gapSince, a.brokenAt = time.Now(), cmp.Or(a.brokenAt, a.sending.since, a.readAt)
	case read.Resume == 0:
		if read.Last > 0 {
			b.First, b.Last, b.Time, b.fingerprint, b.since = cmp.Or(b.First, from), read.Last, a.now(), read.Sum, cmp.Or(b.since, a.readAt)
			b.records, a.next = append(changes.AppendTime(b.records, b.Time), read.Records...), read.Last+1
			a.changed.Notify()
		}
		if more = a.next <= read.Newest; !more {
			a.readAt = asked
		}
	}
	a.readErr = err
	return more
}

// upload stores each batch when it is due, and tries until that succeeds.
func (a *Archiver) upload(ctx context.Context) {
	hashes := hasher{member: a.member, result: make(chan []byte, 1)}
	for ctx.Err() == nil {
		epoch := a.changed.Epoch()
		a.mu.Lock()
		b, wait := a.collected, time.Hour
		if b.records != nil {
			wait = a.opts.Policy.Interval - time.Since(b.since)
		}
		due := wait <= 0 || len(b.records) >= bufferBytes
		if due {
			a.sending, a.collected = b, batch{}
		}
		a.mu.Unlock()
		if !due {
			a.changed.Wait(ctx, epoch, wait)
			continue
		}
		segment := changes.Seal(changes.AppendOrigin(append(b.records, hashes.next(ctx, b.Last)...), a.opts.Origin))
		// State reports each failure.
		_ = wake.Until(ctx, retryPause, func() error { return a.write(ctx, b, segment) })
	}
}

func (a *Archiver) write(ctx context.Context, b batch, segment []byte) error {
	ctx, cancel := context.WithTimeout(ctx, store.StallLimit)
	defer cancel()
	var packed bytes.Buffer
	err := a.wrapper.Wrap(&packed, func(w io.Writer) error {
		_, err := w.Write(segment)
		return err
	})
	if err == nil {
		err = a.makeRoom(ctx, api.Size(packed.Len()))
	}
	// Each attempt has its own name, because the last may have succeeded, and a bucket may forbid overwriting it.
	b.Origin, b.Tag = a.opts.Origin, catalog.SegmentTag(a.opts.Origin, b.fingerprint, packed.Len(), rand.Text()[:8])
	b.Suffix = catalog.SegmentSuffix + catalog.Wrapping(a.opts.Compress, len(a.opts.Recipients) > 0)
	if err == nil {
		err = a.store.Write(ctx, b.Name(), packed.Bytes())
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.writeErr = err; err == nil {
		a.stored, a.sending = max(a.stored, b.Last), batch{}
	}
	return err
}

// makeRoom leaves room for the next snapshot too, without which the segments before it could never be pruned.
func (a *Archiver) makeRoom(ctx context.Context, size api.Size) error {
	a.mu.Lock()
	own := a.own
	a.mu.Unlock()
	var headroom api.Size
	if n := len(own.Snapshots); n > 0 {
		headroom = api.Size(own.Snapshots[n-1].Size)
	}
	removed, shed, err := a.opts.MakeRoom(ctx, a.store, own, size, headroom)
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(removed.Files()) > 0 {
		a.own = a.own.Without(removed)
	}
	a.shed = cmp.Or(shed, a.shed)
	return err
}

// hasher has the member hash its key space for about one part in restFactor of the time.
type hasher struct {
	member Member
	busy   bool
	// result gets the record, after due has been set.
	result chan []byte
	due    time.Time
}

// next returns the record of a hash if one is ready. A small database's is ready at once, and a large one's goes with a later segment.
func (h *hasher) next(ctx context.Context, revision int64) (record []byte) {
	if !h.busy && time.Now().After(h.due) {
		h.busy = true
		go func() {
			var record []byte
			began := time.Now()
			if sum, err := h.member.Hash(ctx, revision); err == nil {
				record = changes.AppendDigest(nil, revision, sum)
			}
			h.due = time.Now().Add(restFactor * time.Since(began))
			h.result <- record
		}()
	}
	if h.busy {
		select {
		case record = <-h.result:
			h.busy = false
		case <-time.After(pollInterval / 5):
		}
	}
	return record
}

// SaveBase is Save for a snapshot that the cluster's archive can start from. Member is the one that the source streams from.
func SaveBase(ctx context.Context, source backup.Source, member Member, opts backup.Options) (backup.Saved, error) {
	base := catalog.Piece{Origin: opts.Origin, Suffix: catalog.BaseSuffix}
	bounded := func(ctx context.Context) (backup.Stream, error) {
		stream, err := source(ctx)
		if err != nil {
			return backup.Stream{}, err
		}
		after, err := member.Changes(ctx, 0)
		if err != nil {
			return backup.Stream{}, errors.Join(err, stream.Close())
		}
		base.First, base.Last, base.Time = stream.Tip.Revision, after.Newest, opts.Now()
		return stream, nil
	}
	// The base comes before the pruning, which may remove the only other one.
	opts.AfterSave = func(ctx context.Context, s store.Store, snapshot catalog.Snapshot) error {
		base.Tag = catalog.BaseTag(snapshot)
		return s.Write(ctx, base.Name(), nil)
	}
	return backup.Save(ctx, bounded, opts)
}
