// Package bitrot changes a byte in the database of a running member, as a bad disk or bad memory would.
package bitrot

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// Sound is text that a value must contain, and Rotten is what it becomes.
const Sound, Rotten = "this value is sound", "this value is sounD"

// commitInterval is longer than etcd takes to write what it has applied to the file.
const commitInterval = 200 * time.Millisecond

// Strike changes every copy of Sound in the database of that data directory.
func Strike(ctx context.Context, dataDir string) error {
	// The file stays open, so that a member that replaces this one is not hit.
	file, err := os.OpenFile(filepath.Join(dataDir, "member", "snap", "db"), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	// The value may not be in the file yet, and a commit may copy its page just before the change.
	for total := 0; ctx.Err() == nil; time.Sleep(commitInterval) {
		changed, err := flip(file)
		if err != nil || changed == 0 && total > 0 {
			return err
		}
		total += changed
	}
	return ctx.Err()
}

func flip(file *os.File) (changed int, _ error) {
	info, err := file.Stat()
	if err != nil {
		return 0, err
	}
	data, err := syscall.Mmap(int(file.Fd()), 0, int(info.Size()), syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
	if err != nil {
		return 0, err
	}
	for rest := data; ; changed++ {
		i := bytes.Index(rest, []byte(Sound))
		if i < 0 {
			return changed, syscall.Munmap(data)
		}
		rest = rest[i+len(Sound)-1:]
		rest[0] = Rotten[len(Rotten)-1]
	}
}
