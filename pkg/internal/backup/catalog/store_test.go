package catalog

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// store is the names that savers and archivers would leave.
type store struct{ files []state.StoredFile }

var epoch = time.Date(2024, time.January, 1, 0, 0, 0, 0, time.UTC)

func originOf(lineage, id api.ID, timeline int) state.Origin {
	return state.Origin{Cluster: "c", Lineage: lineage, ID: id, Timeline: timeline}
}

func (s *store) add(name string, size int64) {
	s.files = append(s.files, state.StoredFile{Name: name, Size: size, Modified: epoch})
}

// snapshot has no note without a reason, and no base unless it is archived.
func (s *store) snapshot(o state.Origin, reason Reason, revision int64, at time.Time, archived bool) Snapshot {
	snapshot, _ := NewSnapshot("c", at, false, false)
	snapshot.Size, snapshot.Note = 100, Note{Origin: o, Reason: reason, Revision: revision}
	if s.add(snapshot.Name, snapshot.Size); reason != "" {
		s.add(snapshot.NoteName(), 0)
	}
	if archived {
		s.add(Piece{Origin: o, First: revision, Last: revision, Time: at, Tag: BaseTag(snapshot), Suffix: BaseSuffix}.Name(), 0)
	}
	return snapshot
}

// segment has the tag of an earlier release if the origin has no lineage.
func (s *store) segment(o state.Origin, first, last int64, at time.Time) {
	p := Piece{Origin: o, First: first, Last: last, Time: at, Tag: "A", Suffix: SegmentSuffix}
	if o.Lineage != 0 {
		p.Tag = SegmentTag(o, 0, 10, "A")
	}
	s.add(p.Name(), 10)
}

func (s *store) read(now time.Time) Catalog {
	return Read(state.Origin{Cluster: "c"}, now, Listing{Files: s.files})
}

func (s *store) remove(doomed Catalog) {
	gone := map[string]bool{}
	for _, file := range doomed.Files() {
		gone[file.Name] = true
	}
	s.files = slices.DeleteFunc(s.files, func(file state.StoredFile) bool { return gone[file.Name] })
}

// storeOf holds backups that are written as KIND FIRST LAST [at SECOND] [id ID] [timeline N] [lineage ID] [parent ID].
// A backup's time, in seconds, is otherwise its last revision. The kinds are log, base, snapshot, and broken for a truncated one.
func storeOf(backups string) *store {
	s := &store{}
	for text := range strings.SplitSeq(backups, "; ") {
		var kind string
		var first, last int64
		_, _ = fmt.Sscan(text, &kind, &first, &last)
		option := func(name string, value int64) int64 {
			if _, rest, found := strings.Cut(text, " "+name+" "); found {
				_, _ = fmt.Sscan(rest, &value)
			}
			return value
		}
		o, at := originOf(api.ID(option("lineage", 1)), api.ID(option("id", 1)), int(option("timeline", 0))), second(option("at", last))
		reason := Schedule
		if o.Parent = api.ID(option("parent", 0)); o.Lineage == 0 {
			reason = ""
		}
		if kind == "log" {
			s.segment(o, first, last, at)
			continue
		}
		if s.snapshot(o, reason, first, at, kind == "base"); kind == "broken" {
			s.files[len(s.files)-2].Size--
		}
	}
	return s
}

func second(n int64) time.Time { return epoch.Add(time.Duration(n) * time.Second) }

// Whatever parses may be pruned, so it must be a name that Save could have given.
func FuzzParseName(f *testing.F) {
	for _, seed := range []string{"prod_20200101T000000.000000Z.v1.db", "a_b_20200101T000000.000001Z.v1.db.zst.age", "x_20200101T000000.000000Z.v2.new"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, name string) {
		info, ok := ParseName(name)
		if again, _ := NewSnapshot(info.Cluster, info.Taken, info.Compressed, info.Encrypted); ok && info.Format <= Format && shorten(info.Cluster) == info.Cluster && again.Name != name {
			t.Errorf("%q is taken for %q", name, again.Name)
		}
	})
}
