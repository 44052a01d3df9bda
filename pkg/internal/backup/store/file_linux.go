package store

import (
	"errors"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

// dropCache makes the next read come from the disk.
func dropCache(file *os.File) {
	_ = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED)
	_ = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_SEQUENTIAL)
}

// awaitWriteback flushes the file a piece at a time, so that a slow disk is not mistaken for a hung one. Its error must
// be checked: it consumes the kernel's report of a failed write, which a later sync would not repeat.
func awaitWriteback(file *os.File, progress func()) error {
	const piece, writeAndWait = 8 << 20, unix.SYNC_FILE_RANGE_WAIT_BEFORE | unix.SYNC_FILE_RANGE_WRITE | unix.SYNC_FILE_RANGE_WAIT_AFTER
	info, err := file.Stat()
	for at := int64(0); err == nil && at < info.Size(); at += piece {
		err = unix.SyncFileRange(int(file.Fd()), at, piece, writeAndWait)
		progress()
	}
	if errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}

// NodeDiskSize returns the size of the file system at path, or 0 if that is a server's, whose room no kubelet watches.
func NodeDiskSize(path string) api.Size {
	var stat unix.Statfs_t
	remote := []uint32{unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.CEPH_SUPER_MAGIC, unix.FUSE_SUPER_MAGIC}
	if unix.Statfs(path, &stat) != nil || slices.Contains(remote, uint32(stat.Type)) {
		return 0
	}
	return api.Size(stat.Blocks) * api.Size(stat.Frsize)
}
