// Package dbfile reads the bbolt database in an etcd snapshot. It trusts no page and no record, because bbolt and etcd
// panic on damage.
package dbfile

import (
	"encoding/binary"
	"errors"
	"hash/fnv"
	"os"

	bolt "go.etcd.io/bbolt"
	"golang.org/x/sys/unix"
)

// A bbolt database begins with two meta pages. After a page's header, each holds these fields.
const (
	boltMagic, boltVersion = 0xED0CDAED, 2

	metaMagic, metaVersion, metaPageSize = 0, 4, 8
	metaRoot, metaFreelist, metaPages    = 16, 32, 40
	metaTransaction, metaChecksum        = 48, 56
	metaLen                              = 64

	// The page size is that of the machine that made the database.
	minPageSize, maxPageSize = 1 << 10, 64 << 10
	// maxPages keeps a size from overflowing. It is also the most that bbolt maps.
	maxPages = 1 << 38
)

// order is the byte order of bbolt's pages.
var order = binary.NativeEndian

var errHeader = errors.New("its meta pages cannot be read")

// header holds the fields of the newer meta page.
type header struct {
	pageSize, pages, root, freelist, transaction uint64
}

// size is the length of the database. Its file may be longer.
func (h header) size() int64 { return int64(h.pageSize * h.pages) }

// HeadLen is enough of a file's start to hold a database's meta pages.
const HeadLen = maxPageSize + Sector

// DeclaredSize returns the length that the meta pages give for their database.
func DeclaredSize(head []byte) (int64, error) {
	h, err := readHeader(head)
	if err != nil {
		return 0, damaged(err)
	}
	return h.size(), nil
}

// IsDatabase reports whether a file begins like a bbolt database.
func IsDatabase(head []byte) bool { return isMetaPage(head, 0) }

// isMetaPage looks at the page's header too: a compressed database may have the magic number at the same offset.
func isMetaPage(page []byte, id uint64) bool {
	return len(page) >= Sector && order.Uint64(page) == id && order.Uint16(page[8:]) == metaPage && order.Uint32(page[pageHeaderLen+metaMagic:]) == boltMagic
}

// readHeader requires both meta pages to be valid. bbolt would fall back on the older one, and silently lose a transaction.
func readHeader(head []byte) (header, error) {
	first, ok := readMeta(head, 0)
	if !ok || uint64(len(head)) < first.pageSize {
		return header{}, errHeader
	}
	second, ok := readMeta(head[first.pageSize:], 1)
	switch {
	case !ok || second.pageSize != first.pageSize:
		return header{}, errHeader
	case second.transaction > first.transaction:
		return second, nil
	}
	return first, nil
}

func readMeta(page []byte, id uint64) (h header, ok bool) {
	if !isMetaPage(page, id) {
		return h, false
	}
	meta, sum := page[pageHeaderLen:][:metaLen], fnv.New64a()
	_, _ = sum.Write(meta[:metaChecksum])
	h = header{
		pageSize: uint64(order.Uint32(meta[metaPageSize:])), pages: order.Uint64(meta[metaPages:]),
		root: order.Uint64(meta[metaRoot:]), freelist: order.Uint64(meta[metaFreelist:]), transaction: order.Uint64(meta[metaTransaction:]),
	}
	return h, order.Uint32(meta[metaVersion:]) == boltVersion && order.Uint64(meta[metaChecksum:]) == sum.Sum64() &&
		h.pageSize >= minPageSize && h.pageSize <= maxPageSize && h.pageSize%Sector == 0 && h.pages <= maxPages
}

// OpenInPlace opens a database whose file is open already, and may have no name. The caller syncs the file.
func OpenInPlace(file *os.File, freelist bolt.FreelistType) (*bolt.DB, error) {
	// A duplicate shares the file's lock, for which bbolt would otherwise wait.
	duplicate := func(name string, _ int, _ os.FileMode) (*os.File, error) {
		fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return nil, err
		}
		return os.NewFile(uintptr(fd), name), nil
	}
	return bolt.Open(file.Name(), 0, &bolt.Options{OpenFile: duplicate, FreelistType: freelist, NoFreelistSync: true, NoSync: true, NoGrowSync: true})
}
