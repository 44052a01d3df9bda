package livedin

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

var tiny = Shape{
	Name: "tiny", Namespaces: 20, Nodes: 5, Pods: 100, Events: 1500, Secrets: 60, Widgets: 40,
	ConfigMaps: 30, ConfigMapSize: api.KiB, Compacted: 1000, History: 500,
}

func generated(t *testing.T, shape Shape) *Database {
	t.Helper()
	d := &Database{Shape: shape, dir: t.TempDir()}
	if err := d.build(); err != nil {
		t.Fatal(err)
	}
	return d
}

func records(t *testing.T, d *Database, revision int64, prefix string) map[string]*mvccpb.KeyValue {
	t.Helper()
	live, err := d.recordsAt(revision, []string{prefix})
	if err != nil {
		t.Fatal(err)
	}
	return live
}

func TestTheSeedDecidesTheContents(t *testing.T) {
	reseeded := tiny
	reseeded.Seed++
	first, again, other := generated(t, tiny), generated(t, tiny), generated(t, reseeded)
	same := func(a, b *Database) bool {
		return maps.EqualFunc(records(t, a, 0, ""), records(t, b, 0, ""), func(x, y *mvccpb.KeyValue) bool { return proto.Equal(x, y) })
	}
	if !same(first, again) || first.CompactedAt != again.CompactedAt {
		t.Errorf("one seed gave two databases: %+v and %+v", first.Contents, again.Contents)
	}
	if same(first, other) || fingerprint(tiny) == fingerprint(reseeded) {
		t.Error("another seed gave the same database, or its place in the cache")
	}
}

func TestTheSmallDatabaseIsAsDescribed(t *testing.T) {
	d, err := Open(Small)
	if err != nil {
		t.Fatal(err)
	}
	if free := d.Size - d.InUse; d.Size < 90*api.MiB || d.Size > 115*api.MiB || free < d.Size/10 {
		t.Errorf("it has %s, of which %s are free", d.Size, free)
	}
	for prefix, want := range map[string]int{
		"": d.Keys, Pods: Small.Pods, Events: Small.Events, Secrets: Small.Secrets, Widgets: Small.Widgets,
		ConfigMaps: Small.ConfigMaps, Nodes: Small.Nodes, NodeLeases: Small.Nodes,
	} {
		if got := len(records(t, d, 0, prefix)); got != want {
			t.Errorf("%q has %d keys, not %d", prefix, got, want)
		}
	}
	now, then := records(t, d, 0, ""), records(t, d, d.CompactedAt, "")
	if !slices.ContainsFunc(slices.Collect(maps.Keys(then)), func(key string) bool { return now[key] == nil }) {
		t.Error("its history holds no deletion")
	}
	var marked api.Size
	for key, record := range now {
		if isEvent := strings.HasPrefix(key, Events); isEvent != (record.Lease != 0) {
			t.Fatalf("%s has the lease %d", key, record.Lease)
		}
		if isSecret := strings.HasPrefix(key, Secrets); isSecret != strings.HasPrefix(string(record.Value), "k8s:enc:aescbc:") {
			t.Fatalf("%s begins with %.20q", key, record.Value)
		}
		if key >= d.Marks[9] {
			marked += api.Size(len(key) + len(record.Value))
		}
	}
	if marked/api.MiB != 10 {
		t.Errorf("a range of 10 MiB has %s", marked)
	}
	largest, smallest := records(t, d, 0, Events+Namespace(0)), records(t, d, 0, Events+Namespace(Small.Namespaces-1))
	if len(largest) < Small.Events/10 || len(smallest) > Small.Events/50 {
		t.Errorf("the first namespace has %d Events, and the last %d", len(largest), len(smallest))
	}
}

func TestAReportSortsItsRequestsByKind(t *testing.T) {
	var report Report
	for n := range 200 {
		report.Requests = append(report.Requests, Request{Kind: Get, Took: time.Duration(200-n) * time.Millisecond})
	}
	broken := errors.New("broken")
	report.Requests = append(report.Requests, Request{Kind: List, Took: time.Minute, Err: broken})
	if gets := report.Of(Get); gets.Latency(0.99) != 198*time.Millisecond || gets.Err() != nil {
		t.Errorf("the gets: %s", gets)
	}
	if report.Failed() != 1 || !errors.Is(report.Err(), broken) || report.Latency(1) != time.Minute {
		t.Errorf("all requests: %s", report)
	}
}

func TestAWriteThatNoWatchDeliversIsMissed(t *testing.T) {
	w := &watches{cancel: func() {}, expected: map[int64]bool{}, delivered: map[int64]bool{}}
	w.expect(1)
	w.deliver(1)
	w.deliver(2)
	w.expect(2)
	w.deliver(3)
	w.expect(4)
	if missed := w.stop(0); missed != 1 {
		t.Errorf("%d writes were missed, not only the last", missed)
	}
}
