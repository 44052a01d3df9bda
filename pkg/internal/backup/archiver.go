package backup

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"strings"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/changes"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const (
	// pollInterval is how often the archiver reads the member, and so how exact the times in the archive are.
	pollInterval = 250 * time.Millisecond
	// bufferBytes is how much it collects for one segment. Beyond that the changes wait in etcd's own history.
	bufferBytes = 4 << 20
	// A listing, and a hash of the key space, is followed by a pause of this many times its length.
	restFactor = 100
	// auditInterval is the least time between two listings of a whole chain.
	auditInterval = 30 * time.Second
	retryPause    = time.Second
)

// Member is the etcd that an archive is read from.
type Member interface {
	Changes(ctx context.Context, from int64) (state.Changes, error)
	Hash(ctx context.Context, revision int64) (uint64, error)
}

// Archiver copies every change of one cluster to a store.
type Archiver struct {
	store, archive store
	member         Member
	cluster        api.ID
	interval       time.Duration
	opts           Options
	wrapper        wrapper
	changed        wake.Signal

	mu sync.Mutex
	// next is the revision to read, or 0 until the store has been listed.
	next               int64
	collected, sending batch
	// stored is the revision that a chain must reach, and resumed the one that the last gap ended at.
	stored, resumed int64
	// readAt is when the member last had nothing more. gapSince is zero while a chain reaches stored, and brokenAt is where it ended.
	readAt, gapSince, brokenAt time.Time
	readErr, writeErr, listErr error
}

// batch is the records of one segment.
type batch struct {
	piece
	records []byte
	// since is a time before its first change.
	since time.Time
}

// NewArchiver returns one that is ready to Run. Of the options it ignores Keep, since the archive lasts as long as its snapshots.
func NewArchiver(store string, member Member, cluster api.ID, interval time.Duration, opts Options) (*Archiver, error) {
	recipients, err := api.ParseRecipients(opts.Recipients)
	if err != nil {
		return nil, err
	}
	s, err := openStore(store, opts.S3, nil)
	if err != nil {
		return nil, err
	}
	return &Archiver{
		store: s, archive: archiveOf(s, opts.Cluster), member: member, cluster: cluster, interval: interval, opts: opts,
		wrapper: wrapper{compress: opts.Compress, recipients: recipients}, readAt: fault.Now(),
	}, nil
}

// Run returns when ctx ends. No failure stops it.
func (a *Archiver) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer a.store.close()
	defer running.Wait()
	running.Go(func() { a.audit(ctx) })
	running.Go(func() { a.upload(ctx) })
	for more := false; more && ctx.Err() == nil || wake.Sleep(ctx, min(pollInterval, a.interval)); {
		more = a.collect(ctx)
	}
}

// State says how much would be lost now.
func (a *Archiver) State() state.ArchiveState {
	a.mu.Lock()
	defer a.mu.Unlock()
	s := state.ArchiveState{Checked: a.next > 0, Revision: a.stored, Unsaved: fault.Now().Sub(cmp.Or(a.brokenAt, a.sending.since, a.collected.since, a.readAt))}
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
	from, full := a.next, len(a.collected.records) >= bufferBytes
	a.mu.Unlock()
	if from == 0 || full {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, stallLimit)
	defer cancel()
	asked := fault.Now()
	read, err := a.member.Changes(ctx, from)
	a.mu.Lock()
	defer a.mu.Unlock()
	switch b := &a.collected; {
	case err != nil:
	case read.Resume > 0 && b.records == nil:
		klog.InfoS("The archive has a gap, which a new snapshot will close", "from", from, "to", read.Resume-1)
		a.next, a.resumed, a.stored = read.Resume, read.Resume-1, read.Resume-1
		a.noteGap(cmp.Or(a.sending.since, a.readAt))
	case read.Resume == 0:
		if read.Last > 0 {
			b.first, b.last, b.time, b.since = cmp.Or(b.first, from), read.Last, fault.Now(), cmp.Or(b.since, a.readAt)
			b.records, a.next = append(changes.AppendTime(b.records, b.time), read.Records...), read.Last+1
			a.changed.Notify()
		}
		if more = a.next <= read.Newest; !more {
			a.readAt = asked
		}
	}
	a.readErr = err
	return more
}

// noteGap needs the lock.
func (a *Archiver) noteGap(brokenAt time.Time) {
	a.gapSince, a.brokenAt = cmp.Or(a.gapSince, time.Now()), cmp.Or(a.brokenAt, brokenAt)
}

// upload stores each batch when it is due, and tries until that succeeds.
func (a *Archiver) upload(ctx context.Context) {
	hashes := hasher{member: a.member, result: make(chan []byte, 1)}
	for ctx.Err() == nil {
		epoch := a.changed.Epoch()
		a.mu.Lock()
		b, wait := a.collected, time.Hour
		if b.records != nil {
			wait = min(b.since.Add(a.interval).Sub(fault.Now()), a.interval)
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
		segment := changes.Seal(append(b.records, hashes.next(ctx, b.last)...))
		for err := a.write(ctx, b, segment); err != nil && wake.Sleep(ctx, retryPause); {
			err = a.write(ctx, b, segment)
		}
	}
}

func (a *Archiver) write(ctx context.Context, b batch, segment []byte) error {
	ctx, cancel := context.WithTimeout(ctx, stallLimit)
	defer cancel()
	var packed bytes.Buffer
	var w io.Writer = &packed
	if dir, local := a.store.(directory); local {
		w = newReserveWriter(w, dir.path, a.opts.Neighbours, a.opts.Quota, "make room, or put the store on another disk")
	}
	err := a.wrapper.wrap(w, func(w io.Writer) error {
		_, err := w.Write(segment)
		return err
	})
	// Each attempt has its own name, because the last may have succeeded, and a bucket may forbid overwriting it.
	b.cluster, b.tag = a.cluster, rand.Text()[:8]
	b.suffix = segmentSuffix + strings.TrimPrefix(Info{Compressed: a.opts.Compress, Encrypted: len(a.opts.Recipients) > 0}.suffix(), ".db")
	if err == nil {
		err = a.archive.write(ctx, b.name(), packed.Bytes())
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.writeErr = err; err == nil {
		a.stored, a.sending = max(a.stored, b.last), batch{}
	}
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
func SaveBase(ctx context.Context, location string, source Source, member Member, cluster api.ID, opts Options) (Info, error) {
	base := piece{cluster: cluster, suffix: baseSuffix}
	bounded := func(ctx context.Context) (io.ReadCloser, int64, error) {
		before, err := member.Changes(ctx, 0)
		if err != nil {
			return nil, 0, err
		}
		stream, size, err := source(ctx)
		if err != nil {
			return nil, 0, err
		}
		after, err := member.Changes(ctx, 0)
		if err != nil {
			return nil, 0, errors.Join(err, stream.Close())
		}
		base.first, base.last, base.time = before.Newest, after.Newest, fault.Now()
		return stream, size, nil
	}
	// The note comes before the pruning, which may remove the only other base.
	opts.saved = func(ctx context.Context, s store, info Info) error {
		base.tag = info.Taken.Format(timeLayout)
		return archiveOf(s, opts.Cluster).write(ctx, base.name(), nil)
	}
	return Save(ctx, location, bounded, opts)
}
