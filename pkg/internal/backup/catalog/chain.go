package catalog

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const (
	// archiveFormat is the version of the archive's objects that this release writes, and the newest that it reads.
	archiveFormat = 1
	// MaxRevision leaves a restore room to raise it.
	MaxRevision = 1 << 62

	BaseSuffix, SegmentSuffix = ".base", ".log"
)

// Piece is one object of an archive. It is written once, under a name that nobody else picks, so that two writers can only repeat each other.
//
// A segment holds the revisions from First to Last, the last of which had been made by its time. A base is empty. It says
// that the snapshot named by its tag is of a revision between First and Last, and had been opened by its time.
type Piece struct {
	Origin      state.Origin
	First, Last int64
	Time        time.Time
	Tag, Suffix string
	// Host is the node that has it, unless this machine does.
	Host string
	// fingerprint is the sum of the state.Tip at Last.
	fingerprint uint64
	file        state.StoredFile
	truncated   bool
}

var formatPattern = regexp.MustCompile(`\.v([1-9]\d{0,5})\.`)

// SegmentTag puts into a segment's name what the first format had no field for. Its readers take the whole tag for a random one.
func SegmentTag(o state.Origin, fingerprint uint64, size int, random string) string {
	return fmt.Sprintf("%X.%d.%X.%d.%s", uint64(o.Lineage), o.Timeline, fingerprint, size, random)
}

// BaseTag names a snapshot.
func BaseTag(s Snapshot) string { return s.Taken.Format(timeLayout) }

// Name returns its name in the store.
func (p Piece) Name() string {
	if p.file.Name != "" {
		return p.file.Name
	}
	return fmt.Sprintf("%s/%016x_%019d_%019d_%s_%s.v%d%s",
		ArchiveDir(p.Origin.Cluster), uint64(p.Origin.ID), p.First, p.Last, p.Time.UTC().Format(timeLayout), p.Tag, archiveFormat, p.Suffix)
}

func (p Piece) start() position { return position{p.Origin.Timeline, p.First} }
func (p Piece) end() position   { return position{p.Origin.Timeline, p.Last} }

// parsePiece uses no regular expression, because the leader's host reads tens of thousands of names twice a minute.
func parsePiece(name string, file state.StoredFile) (p Piece, ok bool) {
	var fields [5]string
	rest, suffix, _ := strings.Cut(name, ".v1.")
	for i := range fields {
		fields[i], rest, _ = strings.Cut(rest, "_")
	}
	at, err := time.Parse(timeLayout, fields[3])
	p = Piece{Origin: state.Origin{ID: id(fields[0])}, First: decimal(fields[1]), Last: decimal(fields[2]), Time: at, Tag: fields[4], file: file}
	if err != nil || rest != "" || len(fields[0]) != 16 || len(fields[1]) != 19 || len(fields[2]) != 19 || p.Tag == "" || strings.Contains(name, "/") {
		return p, false
	}
	p.Suffix = name[len(name)-len(suffix)-1:]
	if tag := strings.Split(p.Tag, "."); len(tag) == 5 {
		p.Origin.Lineage, p.Origin.Timeline = id(tag[0]), int(decimal(tag[1]))
		p.fingerprint, p.truncated = hexadecimal(tag[2]), decimal(tag[3]) != file.Size
	}
	return p, slices.Contains(pieceSuffixes, p.Suffix) && p.Origin.ID != 0 && 0 < p.First && p.First <= p.Last && p.Last < MaxRevision
}

var pieceSuffixes = []string{BaseSuffix, SegmentSuffix, SegmentSuffix + ".zst", SegmentSuffix + ".age", SegmentSuffix + ".zst.age"}

func (c *Catalog) readPieces(cluster string, l Listing, known map[string]bool) {
	dir := ArchiveDir(cluster) + "/"
	c.Segments = slices.Grow(c.Segments, max(len(l.Files)-len(c.Segments), 0))
	for _, file := range l.Files {
		name, archived := strings.CutPrefix(file.Name, dir)
		if !archived || known[name] {
			continue
		}
		if p, ok := parsePiece(name, file); ok {
			if p.Host, known[name] = l.Host, true; p.Suffix == BaseSuffix {
				c.bases = append(c.bases, p)
			} else {
				c.Segments = append(c.Segments, p)
			}
		} else if format := formatPattern.FindStringSubmatch(name); format != nil && format[1] != strconv.Itoa(archiveFormat) && name[0] != '.' {
			c.newer = l.Locate(file.Name)
		}
	}
}

// snapshotOf returns the snapshot that a base names, preferably a sound one, or nil if that is gone.
func (c Catalog) snapshotOf(base Piece) (found *Snapshot) {
	taken, _ := time.Parse(timeLayout, base.Tag)
	for i, s := range c.Snapshots {
		if s.Taken.Equal(taken) && (found == nil || found.Damaged || found.Reason == "") {
			found = &c.Snapshots[i]
		}
	}
	return found
}

// Span is a stretch of history in which every revision can be restored.
type Span struct {
	FromRevision int64     `json:"fromRevision"`
	ToRevision   int64     `json:"toRevision"`
	From         time.Time `json:"from"`
	To           time.Time `json:"to"`
}

// Chain is a snapshot, and the segments that follow it without a gap.
type Chain struct {
	Span
	Base     Piece
	Snapshot Snapshot
	Segments []*Piece
}

// whole is false until the segments have reached the snapshot's revision.
func (c Chain) whole() bool { return c.ToRevision >= c.FromRevision }

func (c Chain) end() position { return position{c.Base.Origin.Timeline, c.ToRevision} }

// Chains has one for each base whose snapshot is sound, oldest first.
func (c Catalog) Chains() (chains []Chain) {
	for _, base := range c.bases {
		snapshot := c.snapshotOf(base)
		if snapshot == nil || snapshot.Damaged {
			continue
		}
		next := Chain{Span: Span{base.Last, base.First, base.Time, base.Time}, Base: base, Snapshot: *snapshot}
		for i := range c.Segments {
			s := &c.Segments[i]
			if s.Last > next.ToRevision && s.First <= next.ToRevision+1 && s.Origin.SameHistory(base.Origin) && !s.truncated {
				next.Segments, next.ToRevision, next.To = append(next.Segments, s), s.Last, s.Time
			}
		}
		if next.To.Before(next.From) {
			next.To = next.From
		}
		chains = append(chains, next)
	}
	return chains
}

// WithSpans returns the snapshots, each with what the archive can restore from it.
func (c Catalog) WithSpans() []Snapshot {
	snapshots := slices.Clone(c.Snapshots)
	for _, chain := range c.Chains() {
		if i := slices.IndexFunc(snapshots, func(s Snapshot) bool { return s.Name == chain.Snapshot.Name }); chain.whole() && c.newer == "" {
			snapshots[i].Restorable = &chain.Span
		}
	}
	return snapshots
}

// End is the last write that a catalog has heard of, whether or not it can be restored.
type End struct {
	Origin state.Origin
	Tip    state.Tip
	Time   time.Time
}

func (e End) position() position { return position{e.Origin.Timeline, e.Tip.Revision} }

// End is meaningful only for a catalog of one lineage.
func (c Catalog) End() (end End) {
	consider := func(other End) {
		if order := other.position().compare(end.position()); order > 0 || order == 0 && end.Tip.Sum == 0 {
			end = other
		}
	}
	for _, s := range c.Snapshots {
		consider(End{s.Origin, state.Tip{Revision: s.Revision, Sum: s.Fingerprint}, s.Taken})
	}
	for _, p := range c.Segments {
		consider(End{p.Origin, state.Tip{Revision: p.Last, Sum: p.fingerprint}, p.Time})
	}
	return end
}
