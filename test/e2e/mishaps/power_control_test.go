package mishaps

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
	"github.com/etcdpivot/etcdpivot/test/internal/programs"
)

// removedSyncVar names the fsync that a process of the altered build leaves out.
const removedSyncVar = "ETCDPIVOT_REMOVED_SYNC"

// syncRemoval alters one line of the source, under a condition that takes the place of %s.
type syncRemoval struct{ name, file, line, altered string }

var (
	ourDirectorySync = syncRemoval{"directory", "platform/atomicfile/atomicfile.go",
		"func SyncDir(dir string) error {", "func SyncDir(dir string) error { if %s { return nil }"}
	ourFileSync = syncRemoval{"file", "platform/atomicfile/atomicfile.go",
		"if err := pending.CloseAtomicallyReplace();",
		"if %s { return errors.Join(pending.Close(), os.Rename(pending.Name(), path), SyncDir(dir)) } else if err := pending.CloseAtomicallyReplace();"}
	etcdSync = syncRemoval{"etcd", "etcd/etcdconfig/etcdconfig.go",
		"cfg := embed.NewConfig()", "cfg := embed.NewConfig(); cfg.UnsafeNoFsync = %s"}
)

// buildWithRemovals returns a binary that can make each of the removals.
func buildWithRemovals(t *testing.T, removals ...syncRemoval) string {
	t.Helper()
	dir, replaced := t.TempDir(), map[string]string{}
	write := func(name, content string) string {
		path := filepath.Join(dir, name)
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	for _, removal := range removals {
		path := filepath.Join(programs.Root(), "pkg", "internal", removal.file)
		current, again := replaced[path]
		if !again {
			current = path
		}
		source, err := os.ReadFile(current)
		if err != nil || strings.Count(string(source), removal.line) != 1 {
			t.Fatalf("%s must contain %q once: %v", path, removal.line, err)
		}
		altered := fmt.Sprintf(removal.altered, fmt.Sprintf("removedSync == %q", removal.name))
		replaced[path] = write(filepath.Base(path), strings.Replace(string(source), removal.line, altered, 1))
		pkg := filepath.Base(filepath.Dir(path))
		replaced[filepath.Join(filepath.Dir(path), "removed.go")] = write(pkg+"-removed.go",
			fmt.Sprintf(`package %s; import "os"; var removedSync = os.Getenv(%q)`, pkg, removedSyncVar))
	}
	overlay, err := json.Marshal(struct{ Replace map[string]string }{replaced})
	if err != nil {
		t.Fatal(err)
	}
	program, err := programs.Etcdpivot("nosync", "-tags", "faults", "-overlay", write("overlay.json", string(overlay)))
	if err != nil {
		t.Fatal(err)
	}
	return program
}

func TestPowerCutShowsARemovedFsync(t *testing.T) {
	t.Parallel()
	program := buildWithRemovals(t, ourDirectorySync, ourFileSync, etcdSync)
	for _, c := range []struct {
		removal  syncRemoval
		survives func(*rack) error
		// oneOf lists what the removal can lead to.
		oneOf []error
	}{
		{ourDirectorySync, (*rack).survivesAfterApply, []error{errChangeLost}},
		// The cut empties the state file. The copy beside the data is refreshed only after the apply has been
		// acknowledged, so it is either empty too, or still whole and brings the old config back.
		{ourFileSync, (*rack).survivesAfterApply, []error{errHostExited, errChangeLost}},
		{etcdSync, (*rack).survivesUnderLoad, []error{errWritesLost}},
	} {
		t.Run(c.removal.name, func(t *testing.T) {
			r := newRack(t, 1, e2e.FoundOnNode)
			r.install()
			// An install without the fsync would leave a host that waits for its data for ever, which no test can tell from a slow one.
			r.program, r.env = program, []string{removedSyncVar + "=" + c.removal.name}
			r.powerOn(r.cutPower()...)
			r.Healthy()
			err := c.survives(r)
			if t.Log(err); !slices.ContainsFunc(c.oneOf, func(want error) bool { return errors.Is(err, want) }) {
				t.Errorf("the check should have found one of %q", c.oneOf)
			}
		})
	}
}
