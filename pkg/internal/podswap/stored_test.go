package podswap

import "testing"

func TestRecordsOfFormat1OpenWhole(t *testing.T) {
	s := &Slot{Bundle: "testdata/format-1"}
	want := record{Active: "etcdpivot-b", Candidate: "c7404f9b51", Version: 3, Trial: true, Failure: "it did not serve"}
	if got := s.read(); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if got, _, err := s.credentialsFile(first).Read(); err != nil || got != (credentials{Revision: "c7404f9b51", Etcd: "3.7.4"}) {
		t.Errorf("got %+v, %v", got, err)
	}
}
