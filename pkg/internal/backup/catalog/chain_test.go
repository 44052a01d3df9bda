package catalog

import (
	"fmt"
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func TestWhichPointsCanBeReached(t *testing.T) {
	const (
		twoWriters = "base 12 12; log 5 20; log 21 30; log 21 25; log 26 40"
		holed      = "base 10 10; log 11 20; log 31 40"
		snapshots  = "snapshot 10 10; snapshot 20 20; snapshot 30 30"
		reverted   = "base 10 10; log 11 90; base 15 15 at 100 timeline 1; log 16 20 at 110 timeline 1"
		setBack    = "base 10 10; log 11 20 at 620; log 21 30; log 31 40 at 700"
	)
	at := func(n int64) Point { return Point{Time: second(n)} }
	for _, c := range []struct {
		backups string
		point   Point
		want    string
	}{
		{twoWriters, Point{}, "--revision 40 from 12"},
		{twoWriters, Point{Revision: 11}, "outside the archive; the nearest point that works is --revision 12"},
		{twoWriters, at(41), "the nearest point that works is --revision 40"},
		{twoWriters + "; base 30 30", at(35), "from 30"},
		{twoWriters + "; snapshot 40 40 at 50", Point{}, "the snapshot of 40"},
		{"snapshot 5 5; " + twoWriters, at(7), "the snapshot of 5"},
		{holed, Point{}, "lacks revision 21; the nearest point that works is --revision 20"},
		{holed + "; base 33 33", Point{}, "--revision 40 from 33"},
		{holed + "; log 21 30 id 2", Point{Revision: 25}, "lacks revision 21"},
		{twoWriters + "; log 900 901 id 2", Point{}, "the nearest point that works is --revision 40"},
		{"snapshot 10 10; log 11 20", Point{}, "no archive that starts from one of its snapshots"},
		{"base 10 10 lineage 0; log 11 20 lineage 0", Point{}, "--revision 20 from 10"},

		{snapshots, Point{}, "the snapshot of 30"},
		{snapshots, at(29), "the snapshot of 20"},
		{snapshots, at(9), "no snapshot is that old"},
		{snapshots, Point{Revision: 20}, "no archive"},
		{snapshots + "; broken 40 40", Point{}, "is damaged; the nearest point that works is --from c_20240101T000030"},
		{snapshots + "; snapshot 25 25 at 900", Point{}, "the snapshot of 30"},
		{snapshots + "; snapshot 40 40 at 15", Point{}, "the snapshot of 40"},
		{snapshots + "; snapshot 40 40 at 15", at(25), "a clock was set back"},
		{snapshots + "; snapshot 15 15 at 25 timeline 1", Point{}, "the snapshot of 15"},

		{reverted, Point{}, "--revision 20 from 15"},
		{reverted, at(50), "from 10"},
		{setBack, Point{}, "--revision 40 from 10"},
		{setBack, at(100), "fits both revision 10 and revision 30"},
		{setBack, at(650), "from 10"},
	} {
		route, err := storeOf(c.backups).read(second(1000)).RouteTo(c.point)
		got := fmt.Sprint(err)
		if err == nil && len(route.Chains) > 0 {
			got = fmt.Sprint(route.Point, " from ", route.Chains[0].FromRevision)
		} else if err == nil {
			got = fmt.Sprint("the snapshot of ", route.Snapshot.Revision)
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%s of %q: got %q, want %q", c.point, c.backups, got, c.want)
		}
	}
}

func TestANewerFormatOrATruncatedSegmentIsNeverClaimed(t *testing.T) {
	s := storeOf("base 10 10; log 11 20; log 21 30")
	s.files[len(s.files)-1].Size--
	if span := s.read(epoch).WithSpans()[0].Restorable; span.ToRevision != 20 {
		t.Errorf("with a truncated segment it claims %+v", span)
	}
	s.add(strings.Replace(s.files[len(s.files)-1].Name, ".v1.", ".v2.", 1), 1)
	if _, err := s.read(epoch).RouteTo(Point{}); !strings.Contains(fmt.Sprint(err), "newer format") || s.read(epoch).WithSpans()[0].Restorable != nil {
		t.Errorf("beside a newer format it returns %v", err)
	}
}

func TestClustersOfOneNameAreToldApart(t *testing.T) {
	const dead = "snapshot 500 500"
	for _, c := range []struct {
		what, backups   string
		history, others int
		heir            api.ID
	}{
		{"reinstalled empty", dead + "; snapshot 5 5 at 600 lineage 2 id 2", 1, 1, 0},
		{"rebuilt from a backup", dead + "; snapshot 900 900 lineage 2 id 2 parent 1", 2, 0, 2},
		{"cloned from one that goes on", dead + "; snapshot 900 900 lineage 2 id 2 parent 1; snapshot 600 600 at 950", 2, 0, 2},
		{"upgraded", "base 500 500 lineage 0 id 2; base 900 900 lineage 2 id 2", 2, 0, 2},
		{"reinstalled empty over an earlier release", "base 500 500 lineage 0; snapshot 5 5 at 600 lineage 2 id 2", 1, 1, 0},
	} {
		all := storeOf(c.backups).read(second(1000))
		history, others := all.HistoryOf(2)
		if heir, _ := all.Heir(); len(history.Snapshots) != c.history || len(others) != c.others || heir != c.heir {
			t.Errorf("%s: its history has %d snapshots, the others are %v, and the heir is %s", c.what, len(history.Snapshots), others, heir)
		}
	}
}

func TestTwoNodesThatStayHoldEachSnapshot(t *testing.T) {
	files := storeOf("snapshot 10 10").files
	for _, c := range []struct{ holders, takers, want string }{
		{"a", "a b c", "b"},
		{"a c", "a b c", ""},
		{"a", "a c", "c"},
		{"a", "a", ""},
		{"leaver a", "a b c", "b"},
		{"leaver", "c b a", "c b"},
	} {
		var listings []Listing
		for host := range strings.FieldsSeq(c.holders) {
			listings = append(listings, Listing{Host: host, Files: files})
		}
		var got []string
		for _, missing := range Read(state.Origin{Cluster: "c"}, epoch, listings...).Copies([]string{"a", "b", "c"}, strings.Fields(c.takers)) {
			got = append(got, missing.To)
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%+v: it is copied to %q", c, got)
		}
	}
}
