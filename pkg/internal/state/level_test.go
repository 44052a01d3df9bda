package state_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func TestLevelsAreReadBack(t *testing.T) {
	for level := range state.CurrentLevel + 2 {
		text, err := json.Marshal(state.ClusterState{Level: level})
		must(t, err)
		var read state.ClusterState
		must(t, json.Unmarshal(text, &read))
		if read.Level != level {
			t.Errorf("level %d comes back as %d", level, read.Level)
		}
	}
}

func TestOnlyThePreviousReleaseIsAdmittedUntilTheLevelRises(t *testing.T) {
	for _, c := range []struct {
		cluster, release state.Level
		admitted         bool
	}{
		{0, 0, false},
		{0, state.PreviousLevel, true},
		{state.PreviousLevel, state.PreviousLevel, true},
		{state.CurrentLevel, state.PreviousLevel, false},
		{state.CurrentLevel, state.CurrentLevel, true},
		{state.CurrentLevel, state.CurrentLevel + 1, true},
	} {
		if err := c.cluster.Admits("it", c.release); (err == nil) != c.admitted {
			t.Errorf("a cluster at level %d says %v to a release at level %d", c.cluster, err, c.release)
		}
	}
}

func TestEveryNewFieldOfTheClusterStateNeedsTheNewLevel(t *testing.T) {
	previous := leavesOf(readFile(t, "testdata/b8659fa/stored/desired.json"))
	released := func(path string) bool { return previous[".data"+path] != "" }
	if level := filled[state.ClusterState](released).LevelNeeded(); level != state.PreviousLevel {
		t.Errorf("a state of the previous release needs level %d", level)
	}
	text, err := json.Marshal(filled[state.ClusterState](everything))
	must(t, err)
	for path := range leavesOf(text) {
		if released(path) || strings.HasPrefix(path, ".features") {
			continue
		}
		using := filled[state.ClusterState](func(p string) bool { return released(p) || p == path })
		if using.LevelNeeded() != state.CurrentLevel {
			t.Errorf("the previous release would drop %s; add it to LevelNeeded", path)
		}
	}
}
