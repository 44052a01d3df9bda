package datadir_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/host"
)

func expect(t *testing.T, dir datadir.Dir, state host.DataState, problem string) host.Data {
	t.Helper()
	got := dir.Inspect()
	if got.State != state || !strings.Contains(got.Problem, problem) {
		t.Fatalf("got %+v, want %s: %s", got, state, problem)
	}
	return got
}

func TestDirectoryLifecycle(t *testing.T) {
	for _, separateWAL := range []bool{false, true} {
		t.Run(fmt.Sprint("separate WAL ", separateWAL), func(t *testing.T) {
			dir := newDir(t, separateWAL)
			expect(t, dir, host.Empty, "")
			e := startEtcd(t, dir)
			expect(t, dir, host.Unusable, "locked by another process")
			e.stop()
			if got := dir.Inspect(); got != e.owner {
				t.Fatalf("got %+v, want %+v", got, e.owner)
			}
			must(t, dir.Verify())

			where, err := dir.SetAside("it was removed", time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC))
			must(t, err)
			expect(t, dir, host.Empty, "")
			const name = "set-aside/20260102T030405.000Z"
			for _, root := range dir.Roots() {
				if reason, err := os.ReadFile(filepath.Join(root, name, "reason.txt")); string(reason) != "it was removed\n" {
					t.Errorf("the reason in %s is %q, %v", root, reason, err)
				}
				must(t, os.Remove(filepath.Join(root, "lost+found")))
			}
			aside := datadir.Dir{Data: where}
			if separateWAL {
				aside.WALRoot = filepath.Join(dir.WALRoot, name)
			}
			if again := startEtcd(t, aside); again.revision != 4 || again.owner.Member != e.owner.Member {
				t.Errorf("what was set aside opens as %+v, without its three writes", again)
			}
		})
	}
}

func TestInspectCreatesNothing(t *testing.T) {
	root := t.TempDir()
	expect(t, datadir.Dir{Data: filepath.Join(root, "a/data"), WALRoot: filepath.Join(root, "wal")}, host.Empty, "")
	if entries, err := os.ReadDir(root); err != nil || len(entries) > 0 {
		t.Errorf("found %v, %v", entries, err)
	}
}

func TestPlacesThatNeedAPerson(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(file, nil, 0o600))
	expect(t, datadir.Dir{Data: filepath.Join(file, "data")}, host.Unusable, file+" is not a directory")
	expect(t, datadir.Dir{Data: t.TempDir(), WALRoot: file}, host.Unusable, file+" is not a directory")
	if os.Geteuid() != 0 { // Modes do not bind root.
		closed := t.TempDir()
		must(t, os.Chmod(closed, 0o500))
		expect(t, datadir.Dir{Data: closed}, host.Unusable, "cannot be written")
	}
}

func TestDamage(t *testing.T) {
	segment := func(d datadir.Dir) string { return filepath.Join(d.WAL(), "0000000000000000-0000000000000000.wal") }
	rewrite := func(change func([]byte) []byte) func(string) error {
		return func(path string) error {
			data, err := os.ReadFile(path)
			if err != nil {
				return err
			}
			return os.WriteFile(path, change(data), 0o600)
		}
	}
	wipe := rewrite(func(b []byte) []byte { return bytes.Repeat([]byte{0x55}, len(b)) })
	flip := rewrite(func(b []byte) []byte { b[bytes.Index(b, []byte(payload))] ^= 1; return b })
	// from writes at the frame of the first record that ends after a byte, or else behind the last.
	from := func(at func([]byte) int, junk []byte) func(string) error {
		return rewrite(func(b []byte) []byte {
			frame, limit := 0, at(b)
			for head := binary.LittleEndian.Uint64(b); head != 0; head = binary.LittleEndian.Uint64(b[frame:]) {
				next := frame + 8 + int(uint32(head)) + int(head>>56&7)
				if next > limit {
					break
				}
				frame = next
			}
			copy(b[frame:], junk)
			return b
		})
	}
	firstValue, end := func(b []byte) int { return bytes.Index(b, []byte(payload)) }, func(b []byte) int { return len(b) }
	tear := from(end, append(binary.LittleEndian.AppendUint64(nil, 4000), "the start of a record"...))
	empty := rewrite(func([]byte) []byte { return nil })
	// Not even root can open a directory for writing.
	obstruct := func(path string) error {
		must(t, os.Remove(path))
		return os.Mkdir(path, 0o700)
	}

	pristine := newDir(t, true)
	e := startEtcd(t, pristine)
	e.stop()
	for _, tc := range []struct {
		name       string
		file       func(datadir.Dir) string
		harm       func(string) error
		state      host.DataState
		ownerKnown bool
		// problem is Inspect's, or Verify's if the directory looks intact.
		problem string
	}{
		{"log's disk not mounted", datadir.Dir.WAL, os.RemoveAll, host.Corrupt, false, "no log"},
		{"log overwritten", segment, wipe, host.Corrupt, false, "unreadable"},
		{"log emptied", segment, empty, host.Corrupt, false, "unreadable"},
		{"log cannot be opened", segment, obstruct, host.Unusable, false, "check its owner"},
		{"bit flipped in the log", segment, flip, host.Intact, true, "the log fails its check"},
		{"last record torn by a power cut", segment, tear, host.Intact, true, ""},
		{"a length in the log overwritten", segment, from(firstValue, bytes.Repeat([]byte{0x5a}, 8)), host.Intact, true, "unreadable from byte"},
		{"a length in the log zeroed", segment, from(firstValue, make([]byte, 8)), host.Intact, true, "breaks off"},
		{"database gone", datadir.Dir.DB, os.Remove, host.Corrupt, true, "no database"},
		{"database overwritten", datadir.Dir.DB, wipe, host.Intact, true, "the database cannot be opened"},
		{"database emptied", datadir.Dir.DB, empty, host.Intact, true, "the database cannot be opened"},
		{"database cannot be opened", datadir.Dir.DB, obstruct, host.Unusable, false, "check its owner"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			dir := datadir.Dir{Data: t.TempDir(), WALRoot: t.TempDir()}
			must(t, os.CopyFS(dir.Data, os.DirFS(pristine.Data)))
			must(t, os.CopyFS(dir.WALRoot, os.DirFS(pristine.WALRoot)))
			must(t, tc.harm(tc.file(dir)))

			got := expect(t, dir, tc.state, "")
			if known := got.Cluster == e.owner.Cluster && got.Member == e.owner.Member; known != tc.ownerKnown {
				t.Errorf("got %+v; the owner is %+v", got, e.owner)
			}
			if got.State == host.Intact {
				if err := dir.Verify(); err != nil {
					got.Problem = err.Error()
				}
			}
			if !strings.Contains(got.Problem, tc.problem) || tc.problem == "" && got.Problem != "" {
				t.Errorf("got problem %q, want %q", got.Problem, tc.problem)
			}
			if got.State != host.Unusable {
				_, err := dir.SetAside(tc.name, time.Now())
				must(t, err)
				expect(t, dir, host.Empty, "")
			}
		})
	}
}
