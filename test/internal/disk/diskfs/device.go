// Package diskfs is a FUSE file system in memory that knows which of its changes have been synced.
//
// It keeps only what POSIX promises. Syncing a file keeps its data and size, but not its name. Syncing a directory
// keeps its entries, but not its own name. Modes and times are kept without a sync.
package diskfs

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

// Device is a set of file systems that share a speed and a power supply. Call its methods from one goroutine.
type Device struct {
	volumes []*volume
	delay   atomic.Int64
	// hung is locked while the device hangs.
	hung sync.RWMutex

	mu  sync.Mutex
	off bool
}

// volume is one mounted file system.
type volume struct {
	device *Device
	dir    string
	// space is that of the file system underneath, when this one was first mounted.
	space  syscall.Statfs_t
	root   *node
	server *fuse.Server
}

// Mount covers dir, which it creates if need be, with a synced copy of what dir holds.
func (d *Device) Mount(dir string) error {
	v := &volume{device: d, dir: dir}
	err := errors.Join(os.MkdirAll(dir, 0o700), syscall.Statfs(dir, &v.space))
	if err != nil {
		return err
	}
	if v.root, err = v.load(dir); err != nil {
		return err
	}
	d.volumes = append(d.volumes, v)
	return v.mount()
}

// SlowDown makes every sync take that much longer.
func (d *Device) SlowDown(delay time.Duration) { d.delay.Store(int64(delay)) }

// Hang makes every sync wait until Resume, which must follow before the next Hang.
func (d *Device) Hang() { d.hung.Lock() }

// Resume ends a hang.
func (d *Device) Resume() { d.hung.Unlock() }

// PowerOff makes every sync fail from now on, including those that are waiting.
func (d *Device) PowerOff() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.off = true
}

// PowerOn mounts what had been synced. Mounting anew also empties the kernel's caches.
func (d *Device) PowerOn() error {
	for _, v := range d.volumes {
		if err := v.server.Unmount(); err != nil {
			return fmt.Errorf("cannot unmount %s; end every process that uses it first: %w", v.dir, err)
		}
	}
	d.mu.Lock()
	d.off = false
	for _, v := range d.volumes {
		v.root = v.root.afterPowerCut()
	}
	d.mu.Unlock()
	var err error
	for _, v := range d.volumes {
		err = errors.Join(err, v.mount())
	}
	return err
}

func (v *volume) mount() (err error) {
	forever := 24 * time.Hour
	v.server, err = fs.Mount(v.dir, v.root, &fs.Options{
		EntryTimeout: &forever, AttrTimeout: &forever, NegativeTimeout: &forever, NullPermissions: true,
		MountOptions: fuse.MountOptions{Name: "diskfs", DirectMountStrict: true, DisableXAttrs: true, DisableSplice: true, MaxWrite: 1 << 20},
	})
	if err != nil {
		return fmt.Errorf("cannot mount %s, which needs access to /dev/fuse: %w", v.dir, err)
	}
	return nil
}

func (v *volume) newNode(mode uint32) *node {
	return &node{volume: v, mode: mode, modified: time.Now(), content: newContent(), syncedEntries: map[string]*node{}}
}

func (v *volume) load(path string) (*node, error) {
	info, err := os.Lstat(path)
	if err != nil {
		return nil, err
	}
	n := v.newNode(uint32(info.Mode().Perm()))
	n.modified = info.ModTime()
	switch info.Mode().Type() {
	case os.ModeSymlink:
		n.mode |= syscall.S_IFLNK
		n.target, err = os.Readlink(path)
		return n, err
	case os.ModeDir:
		n.mode |= syscall.S_IFDIR
		entries, err := os.ReadDir(path)
		for i := 0; i < len(entries) && err == nil; i++ {
			n.syncedEntries[entries[i].Name()], err = v.load(filepath.Join(path, entries[i].Name()))
		}
		return n, err
	case 0:
		n.mode |= syscall.S_IFREG
		data, err := os.ReadFile(path)
		n.content.write(data, 0)
		n.content.sync()
		return n, err
	}
	return nil, fmt.Errorf("%s is not a file, a directory or a symbolic link", path)
}

// afterPowerCut copies the synced part of a tree. The names of a hard-linked file become separate files.
func (n *node) afterPowerCut() *node {
	kept := n.volume.newNode(n.mode)
	kept.modified, kept.target, kept.content = n.modified, n.target, n.content.afterPowerCut()
	for name, child := range n.syncedEntries {
		kept.syncedEntries[name] = child.afterPowerCut()
	}
	return kept
}
