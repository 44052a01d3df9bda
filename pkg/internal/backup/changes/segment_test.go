package changes

import (
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/scan"
)

func keyValue(key, value string) []byte {
	record, _ := proto.Marshal(&mvccpb.KeyValue{Key: []byte(key), Value: []byte(value)})
	return record
}

// sample has the revisions 5 and 6.
func sample() []byte {
	records := appendRecord(AppendTime(nil, time.Unix(1, 0)), Lease, number(7), nil)
	records = appendRecord(records, Put, scan.RevisionKey(5), keyValue("a", "1"))
	return AppendDigest(appendRecord(records, Deletion, append(scan.RevisionKey(6), 't'), keyValue("a", "")), 6, 0)
}

func TestASegmentMustHoldExactlyItsRevisions(t *testing.T) {
	segment := Seal(sample())
	if records, err := Parse(segment, 5, 6); err != nil || len(records) != 5 || records[3].Number != 6 {
		t.Fatalf("%v, %v", records, err)
	}
	for _, span := range [][2]int64{{4, 6}, {6, 6}, {5, 5}, {5, 7}} {
		if _, err := Parse(segment, span[0], span[1]); err == nil {
			t.Errorf("it passes for %v", span)
		}
	}
	for i := range segment {
		segment[i]++
		_, changed := Parse(segment, 5, 6)
		segment[i]--
		if _, cut := Parse(segment[:i], 5, 6); changed == nil || cut == nil {
			t.Fatalf("damage at byte %d passes", i)
		}
	}
}

func TestTheHashIsThatOfTheCurrentRecordsAlone(t *testing.T) {
	history, compacted := NewKeySpace(), NewKeySpace()
	history.Apply(scan.RevisionKey(2), keyValue("a", "old"))
	history.Apply(scan.RevisionKey(3), keyValue("b", "gone"))
	history.Apply(scan.RevisionKey(4), keyValue("a", "new"))
	compacted.Apply(scan.RevisionKey(4), keyValue("a", "new"))
	before := history.Sum
	if history.Apply(append(scan.RevisionKey(5), 't'), keyValue("b", "")); history.Sum != compacted.Sum || before == compacted.Sum {
		t.Errorf("the sums are %x, then %x, and compacted %x", before, history.Sum, compacted.Sum)
	}
}

// The records are sealed here, since the fuzzer would never get past the SHA-256.
func FuzzSegment(f *testing.F) {
	f.Add(sample(), int64(5), int64(6))
	f.Fuzz(func(t *testing.T, content []byte, first, last int64) {
		records, _ := Parse(Seal(content), first, last)
		keys := NewKeySpace()
		for _, r := range records {
			if r.Kind != Put && r.Kind != Deletion {
				continue
			}
			if current, _ := keys.Apply(r.Key, r.Value); (current != 0) != (r.Kind == Put) || r.Number < first || r.Number > last {
				t.Errorf("%+v has passed", r)
			}
		}
	})
}
