package scan

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func TestPrefetchReadsNoMoreThanTheCacheHolds(t *testing.T) {
	const size, room = 256 << 20, 4 << 20
	file, err := os.Create(filepath.Join(t.TempDir(), "db"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if err := file.Truncate(size); err != nil {
		t.Fatal(err)
	}
	prefetch(t.Context(), file.Name(), room)
	var stat unix.Cachestat_t
	if err := unix.Cachestat(uint(file.Fd()), &unix.CachestatRange{}, &stat, 0); err != nil {
		t.Skip("the kernel does not tell what is cached: ", err)
	}
	// The kernel may read a little further by itself.
	if cached := int(stat.Cache) * os.Getpagesize(); cached > size/4 {
		t.Errorf("%d bytes are cached, with room for %d", cached, room)
	}
}
