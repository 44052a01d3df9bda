package bundle_test

import (
	"encoding/json"
	"fmt"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// keepsEveryField fails if reading the file and writing it again loses or changes anything. Additions are free.
func keepsEveryField[T any](t *testing.T, file state.File[T]) {
	t.Helper()
	content, _, err := file.Read()
	must(t, err)
	again := state.File[T](t.TempDir() + "/again.json")
	must(t, again.Write(content))
	before, after := leavesOf(t, string(file)), leavesOf(t, string(again))
	for path := range after {
		if _, known := before[path]; !known {
			delete(after, path)
		}
	}
	if diff := cmp.Diff(before, after); diff != "" || len(before) < 2 {
		t.Errorf("%s:\n%s", file, diff)
	}
}

// leavesOf maps the path of each value in a JSON file to its text.
func leavesOf(t *testing.T, file string) map[string]string {
	data, err := os.ReadFile(file)
	must(t, err)
	leaves := map[string]string{}
	var walk func(path string, value json.RawMessage)
	walk = func(path string, value json.RawMessage) {
		var object map[string]json.RawMessage
		var list []json.RawMessage
		if json.Unmarshal(value, &object) != nil && json.Unmarshal(value, &list) != nil {
			leaves[path] = string(value)
		}
		for key, inner := range object {
			walk(path+"."+key, inner)
		}
		for i, inner := range list {
			walk(fmt.Sprint(path, ".", i), inner)
		}
	}
	walk("", data)
	return leaves
}

// The fixture of a whole host is at rest. These are the files of one in the middle of a rollout and a restore.
func TestFilesOfWorkUnderWayOpenWhole(t *testing.T) {
	dir := bundle.Dir("testdata/format-1")
	keepsEveryField(t, dir.StateFile())
	keepsEveryField(t, dir.FoundingSnapshotFile())
}
