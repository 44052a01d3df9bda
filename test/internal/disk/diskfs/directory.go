package diskfs

import (
	"context"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

// move is a rename between two directories. A rename is atomic, so syncing either directory keeps both halves.
type move struct {
	from, to         *node
	fromName, toName string
	moved            *node
	synced           bool
}

// syncEntries sees no half-made change, because the kernel locks a directory while it syncs it.
func (n *node) syncEntries() {
	for _, m := range n.moves {
		if m.synced {
			continue
		}
		if m.from.syncedEntries[m.fromName] == m.moved {
			delete(m.from.syncedEntries, m.fromName)
		}
		m.to.syncedEntries[m.toName], m.synced = m.moved, true
	}
	n.moves = nil
	clear(n.syncedEntries)
	for name, child := range n.Children() {
		n.syncedEntries[name] = child.Operations().(*node)
	}
}

// adopt makes child known to the FUSE library, which enters it into the directory when the call returns.
func (n *node) adopt(ctx context.Context, child *node, out *fuse.EntryOut) *fs.Inode {
	child.describe(&out.Attr)
	return n.NewPersistentInode(ctx, child, fs.StableAttr{Mode: child.mode & syscall.S_IFMT})
}

// OnAdd enters what a directory held before it was mounted.
func (n *node) OnAdd(ctx context.Context) {
	for name, child := range n.syncedEntries {
		n.AddChild(name, n.adopt(ctx, child, &fuse.EntryOut{}), false)
	}
}

func (n *node) Create(ctx context.Context, _ string, _, mode uint32, out *fuse.EntryOut) (*fs.Inode, fs.FileHandle, uint32, syscall.Errno) {
	return n.adopt(ctx, n.volume.newNode(syscall.S_IFREG|mode), out), nil, openFlags, fs.OK
}

func (n *node) Mkdir(ctx context.Context, _ string, mode uint32, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return n.adopt(ctx, n.volume.newNode(syscall.S_IFDIR|mode), out), fs.OK
}

func (n *node) Symlink(ctx context.Context, target, _ string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	link := n.volume.newNode(syscall.S_IFLNK | 0o777)
	link.target = target
	return n.adopt(ctx, link, out), fs.OK
}

func (n *node) Link(_ context.Context, target fs.InodeEmbedder, _ string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	defer n.lock()()
	target.(*node).describe(&out.Attr)
	return target.EmbeddedInode(), fs.OK
}

func (n *node) Unlink(context.Context, string) syscall.Errno { return fs.OK }

func (n *node) Rmdir(_ context.Context, name string) syscall.Errno { return n.replaceable(name) }

func (n *node) replaceable(name string) syscall.Errno {
	if child := n.GetChild(name); child != nil && len(child.Children()) > 0 {
		return syscall.ENOTEMPTY
	}
	return fs.OK
}

func (n *node) Rename(_ context.Context, name string, parent fs.InodeEmbedder, newName string, flags uint32) syscall.Errno {
	if flags&fs.RENAME_EXCHANGE != 0 {
		return syscall.EINVAL
	}
	to := parent.(*node)
	if errno := to.replaceable(newName); errno != fs.OK || to == n {
		return errno
	}
	defer n.lock()()
	m := &move{from: n, fromName: name, to: to, toName: newName, moved: n.GetChild(name).Operations().(*node)}
	n.moves, to.moves = append(n.moves, m), append(to.moves, m)
	return fs.OK
}
