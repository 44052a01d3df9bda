package archive

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"maps"
	"slices"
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
)

// position is where a replay stands after a change.
type position struct {
	revision int64
	// time is one by which that change had been made.
	time time.Time
	keys int
}

// seeker finds a point among the positions that follow one another.
type seeker struct {
	point catalog.Point
	// at is the last position that belongs to the point.
	at     position
	passed bool
}

// admits reports whether the change that leads to next belongs to the point.
func (s *seeker) admits(next position) bool {
	if next.revision > s.at.revision {
		s.passed = s.passed || s.atRevision() || s.point.Revision == 0 && next.time.After(s.point.Time)
	}
	if !s.passed {
		s.at = next
	}
	return !s.passed
}

func (s *seeker) atRevision() bool { return s.point.Revision > 0 && s.at.revision >= s.point.Revision }

// found reports, between two revisions, whether no later change belongs to the point.
func (s *seeker) found() bool { return s.passed || s.atRevision() }

// step is a put, a deletion or a lease, and what it has done to the keys.
type step struct {
	changes.Record
	to position
	// current and superseded are what KeySpace.Apply has returned.
	current, superseded uint64
}

// target is what a replay writes into. The bytes of a step are valid until the next flush.
type target interface {
	take(step) error
	flush() error
}

// discard is the target of the changes that only confirm a point.
type discard struct{}

func (discard) take(step) error { return nil }
func (discard) flush() error    { return nil }

// replay follows one chain from its snapshot, and compares its keys with the hashes of the live cluster.
type replay struct {
	library  backup.Library
	segments *unwrapper
	chain    catalog.Chain
	base     *snapshot.Snapshot

	// keys must be shown the snapshot's records first.
	keys *changes.KeySpace
	// rest are the segments that are still to be applied.
	rest []*catalog.Piece
	at   position
	// sums are those of the revisions that a hash of the live cluster may be of.
	sums map[int64]uint64
	// matched are the revisions at which such a hash was right, in order. The replay ends at differs, where one was not.
	matched []int64
	differs int64
}

// beginReplay takes the first of the chains whose snapshot opens. An older one may do if a newer one is damaged.
func beginReplay(ctx context.Context, l backup.Library, chains []catalog.Chain, opts snapshot.OpenOptions) (*replay, error) {
	var first error
	for _, c := range chains {
		base, err := openBase(ctx, l, c, opts)
		if first = cmp.Or(first, err); fail.Invalid.Is(err) || err != nil && ctx.Err() != nil {
			break
		}
		if err != nil {
			continue
		}
		segments, err := newUnwrapper(opts.IdentityFiles)
		if err != nil {
			_ = base.Close()
			return nil, err
		}
		r := &replay{library: l, segments: segments, chain: c, base: base, rest: c.Segments}
		r.keys, r.sums, r.at = changes.NewKeySpace(), map[int64]uint64{}, r.start()
		return r, nil
	}
	return nil, first
}

func openBase(ctx context.Context, l backup.Library, c catalog.Chain, opts snapshot.OpenOptions) (*snapshot.Snapshot, error) {
	base, err := l.Open(ctx, c.Snapshot, opts)
	if err == nil && (base.Revision < c.Base.First || base.Revision > c.Base.Last) {
		_ = base.Close()
		return nil, fail.Unsafe.Errorf("%s is of revision %d, and so not the snapshot that the archive starts from",
			base.Location, base.Revision)
	}
	return base, err
}

func unreachable(ctx context.Context, point catalog.Point, why error) error {
	return store.CauseOf(ctx, fmt.Errorf("%s cannot be reached: %w", point, why))
}

// start is the position of the snapshot.
func (r *replay) start() position { return position{r.base.Revision, r.chain.From, r.base.Keys} }

func (r *replay) cluster() string { return cmp.Or(r.base.Origin.Cluster, r.chain.Snapshot.Cluster) }

// follow applies whole segments, until the seeker has found its point or the chain ends. The target feeds the seeker.
func (r *replay) follow(ctx context.Context, s *seeker, into target) error {
	for !s.found() {
		if r.differs > 0 || len(r.rest) == 0 {
			return r.difference()
		}
		records, err := r.read(ctx, r.rest[0])
		if err != nil && ctx.Err() == nil && !fail.Invalid.Is(err) {
			err = fail.Unsafe.Errorf("%s: %w; the nearest point that works is --revision %d",
				r.library.LocatePiece(r.rest[0]), err, max(r.at.revision, r.chain.FromRevision))
		}
		if err == nil {
			err = r.apply(records, into)
		}
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}

// confirm goes on to the first hash of the live cluster that is at least as late as the position.
func (r *replay) confirm(ctx context.Context, at position, into target) (*dbfile.Replayed, error) {
	for r.lastMatched() < at.revision && r.differs == 0 && len(r.rest) > 0 {
		records, err := r.read(ctx, r.rest[0])
		if err != nil {
			// The piece could only have confirmed the point.
			break
		}
		if err := cmp.Or(r.apply(records, into), ctx.Err()); err != nil {
			return nil, err
		}
	}
	if i, _ := slices.BinarySearch(r.matched, at.revision); i < len(r.matched) {
		return &dbfile.Replayed{Time: at.time, Confirmed: r.matched[i]}, nil
	}
	return &dbfile.Replayed{Time: at.time, Confirmed: r.lastMatched()}, r.difference()
}

func (r *replay) lastMatched() int64 {
	if len(r.matched) == 0 {
		return 0
	}
	return r.matched[len(r.matched)-1]
}

// difference is nil unless a hash of the live cluster has differed from the replay's.
func (r *replay) difference() error {
	const differs = "at revision %d the archive does not give the keys that the live cluster had; "
	switch {
	case r.differs == 0:
		return nil
	case len(r.matched) == 0:
		return fail.Unsafe.Errorf(differs+"restore its snapshot alone, with --from", r.differs)
	}
	return fail.Unsafe.Errorf(differs+"the nearest point that works is --revision %d", r.differs, r.lastMatched())
}

func (r *replay) read(ctx context.Context, p *catalog.Piece) ([]changes.Record, error) {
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
	if theirs := changes.OriginOf(records); theirs.ID != 0 && r.base.Origin.ID != 0 && !theirs.SameHistory(r.base.Origin) {
		return nil, fmt.Errorf("it is of cluster %s and timeline %d, and the snapshot of %s and %d",
			theirs.ID, theirs.Timeline, r.base.Origin.ID, r.base.Origin.Timeline)
	}
	return records, err
}

// apply takes the next segment. It skips the revisions that the snapshot or another writer's segment has had already.
func (r *replay) apply(records []changes.Record, into target) (err error) {
	known, stamp := r.at.revision, r.at.time
	r.rest = r.rest[1:]
	for _, record := range records {
		switch record.Kind {
		case changes.Time:
			r.sums[r.at.revision], stamp = r.keys.Sum, time.Unix(0, record.Number).UTC()
		case changes.Lease:
			err = into.take(step{Record: record})
		case changes.Digest:
			r.sums[r.at.revision] = r.keys.Sum
			r.compare(record.Number, binary.BigEndian.Uint64(record.Value))
		case changes.Put, changes.Deletion:
			if record.Number > known {
				current, superseded := r.keys.Apply(record.Key, record.Value)
				r.at = position{record.Number, stamp, r.keys.Len()}
				err = into.take(step{record, r.at, current, superseded})
			}
		}
		if err != nil {
			return err
		}
	}
	return into.flush()
}

func (r *replay) compare(revision int64, live uint64) {
	switch sum, known := r.sums[revision]; {
	case !known || r.differs > 0:
	case sum == live:
		r.matched = append(r.matched, revision)
		maps.DeleteFunc(r.sums, func(at int64, _ uint64) bool { return at < revision })
	default:
		r.differs = revision
	}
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
