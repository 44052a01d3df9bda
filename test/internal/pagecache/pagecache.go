// Package pagecache makes one file cold, as memory pressure would, and leaves the rest of the machine's cache alone.
package pagecache

import (
	"errors"
	"fmt"
	"os"
	"unsafe"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// Evict drops the file's pages, also those that a process has mapped. For another process's, it needs CAP_SYS_NICE.
func Evict(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	// The kernel keeps pages that are dirty or mapped.
	if err := errors.Join(file.Sync(), unmapEverywhere(path)); err != nil {
		return err
	}
	return unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED)
}

func unmapEverywhere(path string) error {
	processes, err := procfs.AllProcs()
	for _, p := range processes {
		// A process may have ended, or be another user's.
		mappings, _ := p.ProcMaps()
		for _, m := range mappings {
			if m.Pathname == path {
				err = errors.Join(err, pageOut(p.PID, m))
			}
		}
	}
	return err
}

func pageOut(pid int, m *procfs.ProcMap) error {
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return err
	}
	defer unix.Close(process)
	// One call takes less than 2 GiB.
	const piece = 1 << 30
	for at := m.StartAddr; at < m.EndAddr; at += piece {
		span := unix.RemoteIovec{Base: at, Len: int(min(piece, m.EndAddr-at))}
		_, _, errno := unix.Syscall6(unix.SYS_PROCESS_MADVISE, uintptr(process), uintptr(unsafe.Pointer(&span)), 1, unix.MADV_PAGEOUT, 0, 0)
		if errno != 0 {
			return fmt.Errorf("paging out %s in process %d: %w", m.Pathname, pid, errno)
		}
	}
	return nil
}

// Cached returns the share of the file that is in memory, from 0 to 1.
func Cached(path string) (float64, error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return 0, err
	}
	var stat unix.Cachestat_t
	err = unix.Cachestat(uint(file.Fd()), &unix.CachestatRange{}, &stat, 0)
	return float64(stat.Cache) * float64(os.Getpagesize()) / float64(info.Size()), err
}
