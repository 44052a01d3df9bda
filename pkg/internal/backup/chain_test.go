package backup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

// catalogueOf stores pieces that are written as KIND CLUSTER FIRST LAST. A piece's time, in seconds, is its last revision.
// The kinds are base, orphan for a base whose snapshot is gone, and log.
func catalogueOf(t *testing.T, pieces string) catalogue {
	s := directory{path: t.TempDir()}
	for text := range strings.SplitSeq(pieces, "; ") {
		var kind string
		var cluster uint64
		p := piece{tag: "A", suffix: segmentSuffix}
		_, err := fmt.Sscan(text, &kind, &cluster, &p.first, &p.last)
		if p.cluster, p.time = api.ID(cluster), time.Unix(p.last, 0).UTC(); kind != "log" {
			p.tag, p.suffix = p.time.Format(timeLayout), baseSuffix
		}
		if kind == "base" {
			err = errors.Join(err, s.write(t.Context(), Info{Cluster: "c", Taken: p.time, Format: Format}.name(), nil))
		}
		name := p.name()
		if kind == "newer" {
			name = strings.Replace(name, ".v1.", ".v2.", 1)
		}
		if err := errors.Join(err, archiveOf(s, "c").write(t.Context(), name, nil)); err != nil {
			t.Fatal(err)
		}
	}
	if err := os.WriteFile(filepath.Join(s.path, "c.archive", "notes.txt"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	c, err := readCatalogue(t.Context(), s, "c")
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestWhichPointsCanBeReached(t *testing.T) {
	const twoWriters, holed = "base 1 10 12; log 1 5 20; log 1 21 30; log 1 21 25; log 1 26 40", "base 1 10 10; log 1 11 20; log 1 31 40"
	for _, tc := range []struct {
		pieces string
		point  Point
		want   string
	}{
		{twoWriters, Point{}, "--revision 40 from 12"},
		{twoWriters, Point{Revision: 11}, "outside the archive; the nearest point that works is --revision 12"},
		{twoWriters, Point{Time: time.Unix(41, 0)}, "the nearest point that works is --revision 40"},
		{twoWriters + "; base 1 30 30", Point{Time: time.Unix(35, 0)}, "from 30"},
		{holed, Point{}, "lacks revision 21; the nearest point that works is --revision 20"},
		{holed + "; base 1 33 33", Point{}, "--revision 40 from 33"},
		{holed + "; log 2 21 30", Point{Revision: 25}, "lacks revision 21"},
		{twoWriters + "; log 2 900 901", Point{}, "the nearest point that works is --revision 40"},
		{"orphan 1 10 10; log 1 11 20", Point{}, "no archive that starts from one of its snapshots"},
		{twoWriters + "; newer 1 50 50", Point{}, "newer format"},
	} {
		point, chains, err := catalogueOf(t, tc.pieces).reaching(tc.point)
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprint(point, " from ", chains[0].FromRevision)
		}
		if !strings.Contains(got, tc.want) {
			t.Errorf("%s of %q: got %q, want %q", tc.point, tc.pieces, got, tc.want)
		}
	}
}

func TestPruningBreaksNoChain(t *testing.T) {
	for pieces, want := range map[string]string{
		"orphan 1 1 1; log 1 2 10; log 1 11 21; base 1 20 22; log 1 22 30": " 1-1 2-10",
		"log 1 2 10; log 1 11 20":                                 " ",
		"base 1 1 1; log 1 2 10; log 2 900 910":                   " ",
		"orphan 1 1 1; log 1 2 10; base 2 900 900; log 2 901 910": " 1-1 2-10",
	} {
		var got []string
		for _, p := range catalogueOf(t, pieces).surplus() {
			got = append(got, fmt.Sprint(p.first, "-", p.last))
		}
		if text := " " + strings.Join(got, " "); text != want {
			t.Errorf("of %q it prunes %q, want %q", pieces, text, want)
		}
	}
}
