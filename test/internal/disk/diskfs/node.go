package diskfs

import (
	"context"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

// node is a file, a directory or a symbolic link. The embedded Inode holds a directory's current entries.
// Locks are left to the kernel.
type node struct {
	fs.Inode
	volume *volume

	// The Device's mutex guards the rest.
	mode     uint32
	modified time.Time
	content  content
	target   string
	// syncedEntries are a directory's entries as a power cut would leave them.
	syncedEntries map[string]*node
	// moves are the renames into and out of a directory since it was last synced.
	moves []*move
}

// The kernel is the only writer, so its page cache never goes stale. Closing a file syncs nothing.
const openFlags = fuse.FOPEN_KEEP_CACHE | fuse.FOPEN_NOFLUSH

func (n *node) lock() (unlock func()) {
	n.volume.device.mu.Lock()
	return n.volume.device.mu.Unlock
}

func (n *node) describe(out *fuse.Attr) {
	size := uint64(n.content.size) + uint64(len(n.target))
	out.Mode, out.Nlink, out.Size, out.Blocks, out.Blksize = n.mode, 1, size, (size+511)/512, pageSize
	out.Owner = *fuse.CurrentOwner()
	out.SetTimes(&n.modified, &n.modified, &n.modified)
}

func (n *node) Getattr(_ context.Context, _ fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	defer n.lock()()
	n.describe(&out.Attr)
	return fs.OK
}

func (n *node) Setattr(_ context.Context, _ fs.FileHandle, in *fuse.SetAttrIn, out *fuse.AttrOut) syscall.Errno {
	defer n.lock()()
	if mode, set := in.GetMode(); set {
		n.mode = n.mode&syscall.S_IFMT | mode
	}
	if size, set := in.GetSize(); set {
		n.content.truncate(int64(size))
		n.modified = time.Now()
	}
	if modified, set := in.GetMTime(); set {
		n.modified = modified
	}
	n.describe(&out.Attr)
	return fs.OK
}

func (n *node) Statfs(_ context.Context, out *fuse.StatfsOut) syscall.Errno {
	out.FromStatfsT(&n.volume.space)
	return fs.OK
}

func (n *node) Readlink(context.Context) ([]byte, syscall.Errno) { return []byte(n.target), fs.OK }

func (n *node) Open(context.Context, uint32) (fs.FileHandle, uint32, syscall.Errno) {
	return nil, openFlags, fs.OK
}

func (n *node) Read(_ context.Context, _ fs.FileHandle, into []byte, offset int64) (fuse.ReadResult, syscall.Errno) {
	defer n.lock()()
	return fuse.ReadResultData(n.content.read(into, offset)), fs.OK
}

func (n *node) Write(_ context.Context, _ fs.FileHandle, data []byte, offset int64) (uint32, syscall.Errno) {
	defer n.lock()()
	n.content.write(data, offset)
	n.modified = time.Now()
	return uint32(len(data)), fs.OK
}

func (n *node) Allocate(_ context.Context, _ fs.FileHandle, offset, size uint64, mode uint32) syscall.Errno {
	const keepSize = 1
	defer n.lock()()
	switch mode {
	case 0:
		n.content.truncate(max(n.content.size, int64(offset+size)))
	case keepSize:
	default:
		return syscall.EOPNOTSUPP
	}
	return fs.OK
}

// Fsync serves fsync and fdatasync, of files and of directories.
func (n *node) Fsync(context.Context, fs.FileHandle, uint32) syscall.Errno {
	// The wait ignores interrupts, as a real disk does. The Go runtime signals its own threads all the time.
	time.Sleep(time.Duration(n.volume.device.delay.Load()))
	n.volume.device.hung.RLock()
	defer n.volume.device.hung.RUnlock()
	defer n.lock()()
	switch {
	case n.volume.device.off:
		return syscall.EIO
	case n.IsDir():
		n.syncEntries()
	default:
		n.content.sync()
	}
	return fs.OK
}
