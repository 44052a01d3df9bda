package backup

import (
	"encoding/binary"
	"errors"
	"hash/fnv"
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

func isDatabase(head []byte) bool { return isMetaPage(head, 0) }

// isMetaPage looks at the page's header too: a compressed database may have the magic number at the same offset.
func isMetaPage(page []byte, id uint64) bool {
	return len(page) >= sector && order.Uint64(page) == id && order.Uint16(page[8:]) == metaPage && order.Uint32(page[pageHeaderLen+metaMagic:]) == boltMagic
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
		h.pageSize >= minPageSize && h.pageSize <= maxPageSize && h.pageSize%sector == 0 && h.pages <= maxPages
}
