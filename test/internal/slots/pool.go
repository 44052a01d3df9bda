package slots

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"
)

const pollInterval = 100 * time.Millisecond

// pool is a directory with one file for each slot.
type pool struct {
	dir  string
	size int
	// spare is how many further slots are handed out while idle reports true.
	spare int
	idle  func() bool
}

// take waits for that many slots, and holds them until the test ends.
func (p pool) take(t testing.TB, count int) {
	t.Helper()
	if count == 0 {
		return
	}
	// Only the head of the queue looks for slots, so that a test that needs several is not overtaken for ever.
	queue := p.lock(t, "queue", syscall.LOCK_EX)
	defer queue.Close()
	for !p.tryTake(t, count) {
		time.Sleep(pollInterval)
	}
}

func (p pool) tryTake(t testing.TB, count int) bool {
	t.Helper()
	var free []*os.File
	for i := range p.size + p.spare {
		if slot := p.lock(t, fmt.Sprint(i), syscall.LOCK_EX|syscall.LOCK_NB); slot != nil {
			free = append(free, slot)
		}
	}
	fits := len(free) >= count+p.spare || len(free) >= count && p.idle()
	for i, slot := range free {
		if fits && i < count {
			t.Cleanup(func() { _ = slot.Close() })
		} else {
			_ = slot.Close()
		}
	}
	return fits
}

// lock returns nil if another holds the file, and how says not to wait.
func (p pool) lock(t testing.TB, name string, how int) *os.File {
	t.Helper()
	if err := os.MkdirAll(p.dir, 0o755); err != nil {
		t.Fatal(err)
	}
	file, err := os.Create(filepath.Join(p.dir, name))
	if err != nil {
		t.Fatal(err)
	}
	if err := syscall.Flock(int(file.Fd()), how); err != nil {
		_ = file.Close()
		if !errors.Is(err, syscall.EWOULDBLOCK) {
			t.Fatalf("locking %s: %v", file.Name(), err)
		}
		return nil
	}
	return file
}
