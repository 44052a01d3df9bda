package backup

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

// This file works out what an archive can restore, from the names of its objects alone.

// archiveFormat is the version of the archive's objects that this package writes, and the newest that it reads.
const archiveFormat = 1

// piece is one object of an archive. It is written once, under a name that nobody else picks, so that two writers can only repeat each other.
//
// A segment holds the revisions from first to last, the last of which had been made by its time. A base is an empty note, which says
// that the snapshot named by its tag is of a revision between first and last, and had been opened by its time.
type piece struct {
	// cluster changes with each restore.
	cluster     api.ID
	first, last int64
	time        time.Time
	tag, suffix string
}

const baseSuffix, segmentSuffix = ".base", ".log"

var piecePattern = regexp.MustCompile(`^([0-9a-f]{16})_(\d{19})_(\d{19})_(\d{8}T\d{6}\.\d{6}Z)_([0-9A-Z.]+)\.v1(\.base|\.log(?:\.zst)?(?:\.age)?)$`)

var formatPattern = regexp.MustCompile(`\.v([1-9]\d{0,5})\.`)

func (p piece) name() string {
	return fmt.Sprintf("%016x_%019d_%019d_%s_%s.v%d%s", uint64(p.cluster), p.first, p.last, p.time.UTC().Format(timeLayout), p.tag, archiveFormat, p.suffix)
}

func parsePiece(name string) (p piece, ok bool) {
	parts := piecePattern.FindStringSubmatch(name)
	if parts == nil {
		return p, false
	}
	id, _ := strconv.ParseUint(parts[1], 16, 64)
	p.cluster, p.tag, p.suffix = api.ID(id), parts[5], parts[6]
	p.first, _ = strconv.ParseInt(parts[2], 10, 64)
	p.last, _ = strconv.ParseInt(parts[3], 10, 64)
	p.time, _ = time.Parse(timeLayout, parts[4])
	return p, p.name() == name && 0 < p.first && p.first <= p.last && p.last < maxRevision
}

func archiveOf(s store, cluster string) store { return s.below(shorten(cluster) + ".archive") }

// catalogue is one listing of a cluster's snapshots and its archive.
type catalogue struct {
	snapshots []Info
	// bases are in the order of their times, and segments in that of their first revisions.
	bases, segments []piece
	// newer is the location of an object in a newer format, if there is one.
	newer string
}

func readCatalogue(ctx context.Context, s store, cluster string) (c catalogue, err error) {
	archive := archiveOf(s, cluster)
	objects, err := archive.list(ctx)
	if err != nil {
		return c, fmt.Errorf("listing %s: %w", archive.locate(""), err)
	}
	for _, o := range objects {
		format := formatPattern.FindStringSubmatch(o.name)
		switch p, ok := parsePiece(o.name); {
		case ok && p.suffix == baseSuffix:
			c.bases = append(c.bases, p)
		case ok:
			c.segments = append(c.segments, p)
		case format != nil && format[1] != strconv.Itoa(archiveFormat) && !strings.HasPrefix(o.name, "."):
			c.newer = archive.locate(o.name)
		}
	}
	slices.SortFunc(c.bases, func(a, b piece) int { return a.time.Compare(b.time) })
	slices.SortFunc(c.segments, func(a, b piece) int { return cmp.Or(cmp.Compare(a.first, b.first), cmp.Compare(b.last, a.last)) })
	// A note is written after its snapshot, so in this order none is taken for one whose snapshot is gone.
	c.snapshots, err = list(ctx, s, cluster)
	return c, err
}

// Span is a stretch of history in which every revision can be restored.
type Span struct {
	FromRevision int64     `json:"fromRevision"`
	ToRevision   int64     `json:"toRevision"`
	From         time.Time `json:"from"`
	To           time.Time `json:"to"`
}

// chain is a snapshot, and the segments that follow it without a gap.
type chain struct {
	Span
	base     piece
	snapshot Info
	segments []piece
}

// whole is false until the segments have reached the snapshot's revision.
func (c chain) whole() bool { return c.ToRevision >= c.FromRevision }

// chains has one for each base whose snapshot exists, oldest first.
func (c catalogue) chains() (chains []chain) {
	for _, base := range c.bases {
		i := slices.IndexFunc(c.snapshots, func(s Info) bool { return s.Taken.Format(timeLayout) == base.tag })
		if i < 0 {
			continue
		}
		next := chain{Span: Span{base.last, base.first, base.time, base.time}, base: base, snapshot: c.snapshots[i]}
		for _, s := range c.segments {
			if s.cluster == base.cluster && s.first <= next.ToRevision+1 && s.last > next.ToRevision {
				if next.segments, next.ToRevision = append(next.segments, s), s.last; s.time.After(next.To) {
					next.To = s.time
				}
			}
		}
		chains = append(chains, next)
	}
	return chains
}

// surplus lists the pieces that no snapshot can use. A snapshot that is still being saved is newer than every base, so a segment
// that is newer than every base is kept.
func (c catalogue) surplus() (old []piece) {
	chains := c.chains()
	for _, p := range c.bases {
		if !slices.ContainsFunc(chains, func(other chain) bool { return other.base == p }) {
			old = append(old, p)
		}
	}
	for _, p := range c.segments {
		follows := func(other chain) bool { return other.base.cluster == p.cluster && other.base.first < p.last }
		if len(chains) > 0 && p.time.Before(chains[len(chains)-1].snapshot.Taken) && !slices.ContainsFunc(chains, follows) {
			old = append(old, p)
		}
	}
	return old
}
