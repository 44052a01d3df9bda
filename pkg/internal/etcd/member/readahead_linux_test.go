package member

import (
	"errors"
	"os"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sys/unix"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

// readsAhead looks at the end of the file, which bbolt has allocated in advance and never reads.
func readsAhead(t *testing.T, m *member, work func()) bool {
	db, err := os.Open(m.space.dir.DB())
	check(t, err)
	defer db.Close()
	info, err := db.Stat()
	check(t, err)
	var disk unix.Statfs_t
	check(t, unix.Fstatfs(int(db.Fd()), &disk))
	if disk.Type == unix.TMPFS_MAGIC || disk.Type == unix.OVERLAYFS_SUPER_MAGIC {
		t.Skip("this file system has no cache of its own")
	}
	check(t, unix.Fadvise(int(db.Fd()), 0, 0, unix.FADV_DONTNEED))
	work()
	var lastPage unix.Cachestat_t
	err = unix.Cachestat(uint(db.Fd()), &unix.CachestatRange{Off: uint64(info.Size() - 1), Len: 1}, &lastPage, 0)
	if errors.Is(err, errors.ErrUnsupported) {
		t.Skip("this kernel does not tell what is cached")
	}
	check(t, err)
	return lastPage.Cache > 0
}

func TestACompactionAndADefragmentationReadAhead(t *testing.T) {
	t.Parallel()
	m := startMember(t)
	put, err := m.etcd.Put(t.Context(), &pb.PutRequest{Key: []byte("a"), Value: make([]byte, api.MiB)})
	check(t, err)
	m.etcd.Backend().ForceCommit()
	if !readsAhead(t, m, func() {
		_, err := m.etcd.Compact(t.Context(), &pb.CompactionRequest{Revision: put.Header.Revision, Physical: true})
		check(t, err)
	}) {
		t.Error("a compaction does not")
	}
	if !readsAhead(t, m, func() {
		for m.defragment(t.Context(), 0) != nil {
			time.Sleep(10 * time.Millisecond)
		}
		check(t, m.awaitDefragmented(t.Context()))
	}) {
		t.Error("a defragmentation does not")
	}
}
