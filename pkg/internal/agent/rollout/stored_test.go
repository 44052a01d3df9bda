package rollout

import (
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func TestRecordsOfFormat1OpenWhole(t *testing.T) {
	s := &Slot{Bundle: "testdata/format-1"}
	want := state.PodRecord{Active: "etcdpivot-b", Candidate: "c7404f9b51", Version: 3, Trial: true, Failure: "it did not serve"}
	if got := s.read(); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if got, _, err := s.candidateFile(first).Read(); err != nil || got != (state.PodCandidate{Revision: "c7404f9b51", Etcd: "3.7.4"}) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestARecordOfANewerFormatIsRefused(t *testing.T) {
	s := &Slot{Name: first, Bundle: bundle.Dir(t.TempDir())}
	if err := atomicfile.Write(string(s.recordFile()), []byte(`{"format": 2}`), atomicfile.Public); err != nil {
		t.Fatal(err)
	}
	if err := s.Run(t.Context(), nil); !fail.Invalid.Is(err) || !strings.Contains(err.Error(), "has format 2") {
		t.Errorf("got %v", err)
	}
}
