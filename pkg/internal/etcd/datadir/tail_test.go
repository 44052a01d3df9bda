package datadir_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.uber.org/zap"
)

// A log that passes, and that etcd reads without complaint, must hold every write that was applied.
func FuzzCheckTail(f *testing.F) {
	dir := newDir(f, false)
	startEtcd(f, dir).stop()
	segment := filepath.Join(dir.WAL(), "0000000000000000-0000000000000000.wal")
	sound, err := os.ReadFile(segment)
	must(f, err)
	used := len(bytes.TrimRight(sound, "\x00"))
	for at := 0; at < used; at += 8 {
		f.Add(uint16(at), make([]byte, 8))
	}
	f.Fuzz(func(t *testing.T, at uint16, patch []byte) {
		damaged := bytes.Clone(sound)
		copy(damaged[int(at)%used:], patch)
		if bytes.HasPrefix(sound, bytes.TrimRight(damaged, "\x00")) {
			return // A log that only ends early cannot be told from one that a snapshot has overtaken.
		}
		must(t, os.WriteFile(segment, damaged, 0o600))
		if dir.CheckTail() != nil {
			return
		}
		if writes, read := writesIn(dir.WAL()); read && writes != 3 {
			t.Errorf("the log passes with %d of its 3 writes", writes)
		}
	})
}

func writesIn(dir string) (writes int, read bool) {
	// etcd panics on some damage, which refuses the log as surely as an error does.
	defer func() { _ = recover() }()
	log, err := wal.OpenForRead(zap.NewNop(), dir, &walpb.Snapshot{Index: new(uint64(0)), Term: new(uint64(0))})
	if err != nil {
		return 0, false
	}
	defer log.Close()
	_, _, entries, err := log.ReadAll()
	for _, entry := range entries {
		writes += bytes.Count(entry.GetData(), []byte(payload))
	}
	return writes, err == nil
}
