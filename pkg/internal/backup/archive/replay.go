package archive

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"strings"
	"time"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"

	"github.com/etcdpivot/etcdpivot/pkg/internal/backup"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/catalog"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/changes"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/dbfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/snapshot"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/store"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// replayer is one attempt to reach a point from one snapshot.
type replayer struct {
	library  backup.Library
	segments *unwrapper
	point    catalog.Point
	opts     snapshot.OpenOptions

	// origin is the snapshot's.
	origin state.Origin
	db     *rebuilt
	keys   *changes.KeySpace
	// revision is the last that keys has seen. It goes past the point, to the next hash of the live cluster.
	revision int64
	// sums are those of the revisions that such a hash may be of.
	sums map[int64]uint64
	// reached is the point's revision once that is known, and sum the hash there.
	reached int64
	sum     uint64
	dbfile.Replayed
}

func (r *replayer) run(ctx context.Context, c catalog.Chain) (_ *snapshot.Snapshot, err error) {
	r.opts.Private = true
	base, err := r.library.Open(ctx, c.Snapshot, r.opts)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = base.Close()
		}
	}()
	if base.Revision < c.Base.First || base.Revision > c.Base.Last {
		return nil, fail.Unsafe.Errorf("%s is of revision %d, and so not the snapshot that the archive starts from",
			base.Location, base.Revision)
	}
	r.origin = base.Origin
	r.keys, r.sums, r.revision, r.Time = changes.NewKeySpace(), map[int64]uint64{}, base.Revision, c.From
	err = base.Rewrite(func(database *os.File) (size int64, err error) {
		if r.db, err = rebuild(database, r.opts.TempRoom()); err != nil {
			return 0, err
		}
		defer r.db.close()
		if err := r.db.dropHistory(ctx, r.keys); err != nil {
			return 0, err
		}
		if err := r.follow(ctx, c); err != nil {
			return 0, err
		}
		return r.db.finish(r.reached, r.sum)
	})
	if err != nil {
		return nil, err
	}
	base.Cluster, base.Replayed = cmp.Or(r.origin.Cluster, c.Snapshot.Cluster), &r.Replayed
	return base, nil
}

func (r *replayer) follow(ctx context.Context, c catalog.Chain) error {
	for _, p := range c.Segments {
		r.stopIf(r.revision == r.point.Revision)
		if r.reached > 0 && r.Confirmed >= r.reached {
			break
		}
		records, err := r.read(ctx, p)
		switch {
		case err == nil:
			// bbolt holds on to the records until it commits, and the next segment takes their place.
			if err = r.apply(records); err == nil {
				err = r.db.commit()
			}
		case r.reached > 0:
			// The piece could only have confirmed the point.
			return nil
		case ctx.Err() == nil && !fail.Invalid.Is(err):
			err = fail.Unsafe.Errorf("%s: %w; the nearest point that works is --revision %d", r.library.LocatePiece(p), err, max(r.revision, c.FromRevision))
		}
		if err != nil {
			return err
		}
	}
	r.stopIf(true)
	return nil
}

// stopIf takes the present revision for the point, unless that has been reached already.
func (r *replayer) stopIf(there bool) {
	if there && r.reached == 0 {
		r.reached, r.sum = r.revision, r.keys.Sum
	}
}

func (r *replayer) read(ctx context.Context, p *catalog.Piece) ([]changes.Record, error) {
	stored, err := r.library.OpenPiece(ctx, p)
	if err != nil {
		return nil, err
	}
	defer stored.Close()
	segment, err := r.segments.unwrap(stored, p.Suffix)
	if err != nil {
		return nil, err
	}
	records, err := changes.Parse(segment, p.First, p.Last)
	if theirs := changes.OriginOf(records); theirs.ID != 0 && r.origin.ID != 0 && !theirs.SameHistory(r.origin) {
		return nil, fmt.Errorf("it is of cluster %s and timeline %d, and the snapshot of %s and %d", theirs.ID, theirs.Timeline, r.origin.ID, r.origin.Timeline)
	}
	return records, err
}

// apply skips the revisions that the snapshot or another writer's segment has had already.
func (r *replayer) apply(records []changes.Record) (err error) {
	known, stamp := r.revision, r.Time
	for _, record := range records {
		switch record.Kind {
		case changes.Time:
			r.sums[r.revision], stamp = r.keys.Sum, time.Unix(0, record.Number).UTC()
		case changes.Lease:
			if r.reached == 0 {
				err = r.db.putLease(record.Key, record.Value)
			}
		case changes.Digest:
			r.sums[r.revision] = r.keys.Sum
			err = r.confirm(record.Number, binary.BigEndian.Uint64(record.Value))
		case changes.Put, changes.Deletion:
			if record.Number > known {
				err = r.change(record, stamp)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *replayer) change(record changes.Record, stamp time.Time) error {
	if record.Number > r.revision {
		r.stopIf(r.revision == r.point.Revision || r.point.Revision == 0 && stamp.After(r.point.Time))
		r.revision = record.Number
	}
	current, superseded := r.keys.Apply(record.Key, record.Value)
	if r.reached > 0 {
		return nil
	}
	r.Time = stamp
	if !current {
		return r.db.drop(superseded)
	}
	return errors.Join(r.db.drop(superseded), r.db.put(record.Key, record.Value))
}

func (r *replayer) confirm(revision int64, live uint64) error {
	sum, known := r.sums[revision]
	switch {
	case !known || r.reached > 0 && r.Confirmed >= r.reached:
		return nil
	case sum == live:
		r.Confirmed = revision
		maps.DeleteFunc(r.sums, func(at int64, _ uint64) bool { return at < revision })
		return nil
	case r.Confirmed == 0:
		return fail.Unsafe.Errorf("at revision %d the archive does not give the keys that the live cluster had; restore its snapshot alone, with --from", revision)
	}
	return fail.Unsafe.Errorf("at revision %d the archive does not give the keys that the live cluster had; the nearest point that works is --revision %d", revision, r.Confirmed)
}

// OpenAt returns the data at a point. One in the archive is rebuilt in the temporary directory, and has no history.
func OpenAt(ctx context.Context, l backup.Library, point catalog.Point, opts snapshot.OpenOptions) (*snapshot.Snapshot, error) {
	route, err := l.RouteTo(point)
	if err != nil {
		return nil, err
	}
	if len(route.Chains) == 0 {
		return l.Open(ctx, route.Snapshot, opts)
	}
	segments, err := newUnwrapper(opts.IdentityFiles)
	if err != nil {
		return nil, err
	}
	defer segments.close()
	// An older snapshot may do if a newer one is damaged.
	for _, chain := range route.Chains {
		r := replayer{library: l, segments: segments, point: route.Point, opts: opts}
		replayed, failure := r.run(ctx, chain)
		if failure == nil {
			return replayed, nil
		}
		if err = cmp.Or(err, fmt.Errorf("%s cannot be reached: %w", point, failure)); r.keys != nil || fail.Invalid.Is(failure) || ctx.Err() != nil {
			break
		}
	}
	return nil, store.CauseOf(ctx, err)
}

// unwrapper decrypts and decompresses one segment after another. It reuses its memory, so a long replay needs no more than a short one.
type unwrapper struct {
	identities []age.Identity
	decoder    *zstd.Decoder
	segment    bytes.Buffer
}

func newUnwrapper(identityFiles []string) (*unwrapper, error) {
	identities, err := snapshot.ReadIdentities(identityFiles)
	if err != nil {
		return nil, err
	}
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(changes.MaxSegment))
	return &unwrapper{identities: identities, decoder: decoder}, err
}

func (u *unwrapper) close() { u.decoder.Close() }

// unwrap returns bytes that are valid until the next call.
func (u *unwrapper) unwrap(stored io.Reader, suffix string) (_ []byte, err error) {
	if strings.Contains(suffix, ".age") {
		if stored, err = snapshot.Decrypt(stored, u.identities); err != nil {
			return nil, err
		}
	}
	if strings.Contains(suffix, ".zst") {
		if err := u.decoder.Reset(stored); err != nil {
			return nil, err
		}
		stored = u.decoder
	}
	u.segment.Reset()
	_, err = u.segment.ReadFrom(io.LimitReader(stored, changes.MaxSegment))
	return u.segment.Bytes(), err
}
