package main

import "testing"

func TestShrinkingKeepsOnlyWhatBreaksTheInvariant(t *testing.T) {
	s := generate(1, "")
	culprit := event{kind: &eventKind{do: func(w *world, _ event) { w.violate(oneCluster, "on purpose") }}}
	if s.events = append(s.events, culprit); len(s.events) < 3 {
		t.Fatalf("the schedule has only %d events", len(s.events))
	}
	if got := s.shrink().events; len(got) != 1 || got[0] != culprit {
		t.Errorf("%d events are left of %d", len(got), len(s.events))
	}
}
