// Package catalog works out, from the names in backup stores alone, whose backups they hold, what can be restored, and what
// is to be kept. It has no I/O and no clock.
package catalog

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// clockTolerance is how far in the future a snapshot may be dated, since the savers' clocks differ.
const clockTolerance = time.Hour

// Listing is what one store holds.
type Listing struct {
	// Host is empty for the store that this machine reaches by itself.
	Host  string
	Files []state.StoredFile
	// Locate, if set, turns a file's name into its path or URL.
	Locate func(name string) string `json:"-"`
}

// Catalog is what one or more stores hold under one cluster's name.
type Catalog struct {
	// Snapshots are in the order of their data, oldest first.
	Snapshots []Snapshot
	// Segments are in the order of their timelines and first revisions.
	Segments []Piece
	bases    []Piece
	// orphans are this machine's notes whose snapshot is gone.
	orphans []state.StoredFile
	// newer is the location of a piece in a newer format, if there is one.
	newer string
	now   time.Time
}

// Read merges the listings, of which this machine's comes first. Live has at least the name. If it has the IDs too, the
// archive that an earlier release wrote for that cluster is known to be its own.
func Read(live state.Origin, now time.Time, listings ...Listing) Catalog {
	c := Catalog{now: now}
	snapshots, pieces := map[string]Snapshot{}, map[string]bool{}
	for _, l := range listings {
		if l.Locate == nil {
			l.Locate = func(name string) string { return name }
		}
		c.readSnapshots(live.Cluster, l, snapshots)
		c.readPieces(live.Cluster, l, pieces)
	}
	c.Snapshots = slices.Collect(maps.Values(snapshots))
	c.inferOrigins(live)
	c.sort()
	return c
}

func (c *Catalog) readSnapshots(cluster string, l Listing, all map[string]Snapshot) {
	notes, dir := map[string][]state.StoredFile{}, NotesDir(cluster)+"/"
	for _, file := range l.Files {
		if name, isNote := strings.CutPrefix(file.Name, dir); isNote && !strings.HasPrefix(name, ".") {
			key, _, _ := strings.Cut(name, "_")
			notes[key] = append(notes[key], file)
		}
	}
	for _, file := range l.Files {
		if strings.Contains(file.Name, "/") {
			continue
		}
		s, ok := ParseName(file.Name)
		if !ok || !SameCluster(s.Cluster, cluster) {
			continue
		}
		s.Cluster, s.Host, s.Location, s.Size, s.Modified = cluster, l.Host, l.Locate(s.Name), file.Size, file.Modified
		s.Misdated = s.Taken.After(c.now.Add(clockTolerance))
		s.annotate(notes[s.key()])
		if l.Host == "" {
			s.files = append([]state.StoredFile{file}, notes[s.key()]...)
		}
		delete(notes, s.key())
		all[s.Name] = merge(all[s.Name], s)
	}
	if l.Host == "" {
		c.orphans = slices.Concat(slices.Collect(maps.Values(notes))...)
	}
}

// merge describes the first sound copy of a snapshot.
func merge(known, another Snapshot) Snapshot {
	if known.Name == "" || known.Damaged && !another.Damaged {
		if known.Here() {
			another.files = known.files
		}
		known = another
	}
	if known.Reason == "" && known.Size == another.Size {
		known.Note = another.Note
	}
	if another.Host != "" && !another.Damaged {
		known.Holders = append(known.Holders, another.Host)
	}
	return known
}

// inferOrigins fills in what an earlier release did not record. A base ties a snapshot to a cluster's ID, and so to its segments.
func (c *Catalog) inferOrigins(live state.Origin) {
	lineages := map[api.ID]api.ID{live.ID: live.Lineage}
	for i, base := range c.bases {
		if s := c.snapshotOf(base); s != nil {
			s.Origin.ID, s.Revision = base.Origin.ID, cmp.Or(s.Revision, base.First)
			s.Origin.Lineage = cmp.Or(s.Origin.Lineage, lineages[base.Origin.ID])
			c.bases[i].Origin, lineages[base.Origin.ID] = s.Origin, s.Origin.Lineage
		}
	}
	for _, pieces := range [][]Piece{c.bases, c.Segments} {
		for i, p := range pieces {
			pieces[i].Origin.Lineage = cmp.Or(p.Origin.Lineage, lineages[p.Origin.ID])
		}
	}
}

// position orders one lineage's data without a clock: a restore raises the revision, and a revert the timeline.
type position struct {
	timeline int
	revision int64
}

func (p position) compare(other position) int {
	return cmp.Or(cmp.Compare(p.timeline, other.timeline), cmp.Compare(p.revision, other.revision))
}

func (s Snapshot) position() position { return position{s.Origin.Timeline, s.Revision} }

// sort goes by the clocks only where nothing better is known. Misdated snapshots then come first.
func (c *Catalog) sort() {
	slices.SortFunc(c.Snapshots, func(a, b Snapshot) int {
		if a.Misdated != b.Misdated {
			return b.Taken.Compare(a.Taken)
		}
		return cmp.Or(a.Taken.Compare(b.Taken), cmp.Compare(a.Name, b.Name))
	})
	places := map[api.ID][]int{}
	for i, s := range c.Snapshots {
		if s.Origin.Lineage != 0 && s.Revision > 0 {
			places[s.Origin.Lineage] = append(places[s.Origin.Lineage], i)
		}
	}
	byTime := slices.Clone(c.Snapshots)
	for _, indexes := range places {
		byData := slices.SortedStableFunc(slices.Values(indexes), func(a, b int) int { return byTime[a].position().compare(byTime[b].position()) })
		for i, place := range indexes {
			c.Snapshots[place] = byTime[byData[i]]
		}
	}
	byStart := func(a, b Piece) int {
		if order := a.start().compare(b.start()); order != 0 {
			return order
		}
		return cmp.Or(cmp.Compare(b.Last, a.Last), a.Time.Compare(b.Time), cmp.Compare(a.Tag, b.Tag))
	}
	slices.SortFunc(c.bases, byStart)
	slices.SortFunc(c.Segments, byStart)
}

// where narrows the catalog to the backups that the test accepts.
func (c Catalog) where(accepts func(o state.Origin, at time.Time) bool) Catalog {
	other := func(p Piece) bool { return !accepts(p.Origin, p.Time) }
	c.bases, c.Segments = slices.DeleteFunc(slices.Clone(c.bases), other), slices.DeleteFunc(slices.Clone(c.Segments), other)
	c.Snapshots = slices.DeleteFunc(slices.Clone(c.Snapshots), func(s Snapshot) bool { return !accepts(s.Origin, s.Taken) })
	return c
}

// Of narrows the catalog to those lineages. Lineage 0 stands for the backups that do not say whose they are.
func (c Catalog) Of(lineages ...api.ID) Catalog {
	return c.where(func(o state.Origin, _ time.Time) bool { return slices.Contains(lineages, o.Lineage) })
}

// Files lists what this machine's store has of the catalog: the oldest segments first, and each snapshot before its notes.
func (c Catalog) Files() (files []state.StoredFile) {
	for _, p := range slices.Concat(c.Segments, c.bases) {
		if p.Host == "" {
			files = append(files, p.file)
		}
	}
	for _, s := range c.Snapshots {
		files = append(files, s.files...)
	}
	return append(files, c.orphans...)
}

// Size is that of Files.
func (c Catalog) Size() (size api.Size) {
	for _, file := range c.Files() {
		size += api.Size(file.Size)
	}
	return size
}

// Names returns the cluster names that the files have snapshots under.
func Names(files []state.StoredFile) (names []string) {
	for _, file := range files {
		if s, ok := ParseName(file.Name); ok && !slices.Contains(names, s.Cluster) {
			names = append(names, s.Cluster)
		}
	}
	slices.Sort(names)
	return names
}

// IsBackup reports whether a name in a store is that of one of the cluster's snapshots, or of a piece of its archive.
func IsBackup(cluster, name string) bool {
	if piece, archived := strings.CutPrefix(name, ArchiveDir(cluster)+"/"); archived {
		_, ok := parsePiece(piece, state.StoredFile{})
		return ok
	}
	s, ok := ParseName(name)
	return ok && SameCluster(s.Cluster, cluster)
}

// WithoutArchive returns only the snapshots.
func (c Catalog) WithoutArchive() Catalog { return Catalog{Snapshots: c.Snapshots, now: c.now} }
