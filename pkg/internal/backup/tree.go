package backup

import (
	"encoding/binary"
	"errors"
	"io"

	bolt "go.etcd.io/bbolt"
)

// A bbolt page begins with its ID (8 bytes), its kind (2), its count of elements (2) and its overflow (4).
// A branch's element ends with the ID of its child (8).
const (
	pageHeaderLen, branchElementLen = 16, 16
	branchPage, leafPage            = 1, 2
)

var errNoTree = errors.New("its pages do not form a tree")

// checkTree must pass before a bucket is read: bbolt follows pages that lead in a circle until memory runs out.
func checkTree(file io.ReaderAt, bucket *bolt.Bucket) error {
	tx := bucket.Tx()
	if bucket.RootPage() == 0 {
		// Its one page lies within its parent's, and counts as used only if it is a leaf.
		if bucket.Stats().InlineBucketInuse == 0 {
			return errNoTree
		}
		return nil
	}
	pageSize := int64(tx.DB().Info().PageSize)
	seen := make([]bool, tx.Size()/pageSize)
	var header [pageHeaderLen]byte
	for pending := []uint64{uint64(bucket.RootPage())}; len(pending) > 0; {
		id := pending[len(pending)-1]
		if pending = pending[:len(pending)-1]; id >= uint64(len(seen)) || seen[id] {
			return errNoTree
		}
		seen[id] = true
		if _, err := file.ReadAt(header[:], int64(id)*pageSize); err != nil {
			return err
		}
		kind, count := binary.NativeEndian.Uint16(header[8:]), int(binary.NativeEndian.Uint16(header[10:]))
		if kind == leafPage {
			continue
		}
		if kind != branchPage || count == 0 {
			return errNoTree
		}
		elements := make([]byte, count*branchElementLen)
		if _, err := file.ReadAt(elements, int64(id)*pageSize+pageHeaderLen); err != nil {
			return err
		}
		// The first child comes off first, so that the file is read in the order of its keys.
		for end := len(elements); end > 0; end -= branchElementLen {
			pending = append(pending, binary.NativeEndian.Uint64(elements[end-8:]))
		}
	}
	return nil
}
