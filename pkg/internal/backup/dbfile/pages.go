package dbfile

import (
	"bytes"
	"errors"
	"fmt"
	"math"

	bolt "go.etcd.io/bbolt"
)

// A page begins with its ID (8 bytes), its kind (2), its count of elements (2) and its count of overflow pages (4).
// A branch's element holds the offset (4) and length (4) of a key, and a child's ID (8). A leaf's holds flags (4),
// the offset (4) and length (4) of a key, and the length (4) of the value that follows it.
// A bucket's value begins with its root's ID (8) and a sequence (8). If that ID is 0, its only page follows.
const (
	pageHeaderLen, elementLen, bucketHeaderLen   = 16, 16, 16
	branchPage, leafPage, metaPage, freelistPage = 0x01, 0x02, 0x04, 0x10
	bucketFlag                                   = 0x01
	noFreelist                                   = math.MaxUint64
	// maxHeight is far more than a tree of maxPages has.
	maxHeight = 64
)

var errNoTree = errors.New("its pages do not form a tree")

// pageWalker checks a database's structure as it reads it. bbolt is unsafe on a damaged database: it follows page
// cycles until memory runs out, trusts any length, and panics in its own goroutines.
type pageWalker struct {
	header
	data []byte
	used []bool
}

// visitor is called for each record of a bucket, in key order. The slices point into the database.
type visitor func(key, value []byte) error

// walkPages visits every record of every bucket, and returns the size of the pages that hold them.
func walkPages(data []byte, visitorOf func(bucket string) visitor) (inUse int64, err error) {
	h, err := readHeader(data)
	if err != nil {
		return 0, err
	}
	if h.size() > int64(len(data)) {
		return 0, errors.New("pages are missing")
	}
	w := &pageWalker{h, data, make([]bool, h.pages)}
	buckets := &tree{pageWalker: w, flags: bucketFlag}
	buckets.visit = func(name, value []byte) error { return w.bucket(value, visitorOf(string(name))) }
	if err := buckets.descend(h.root, nil, nil, 1); err != nil {
		return 0, err
	}
	for _, used := range w.used {
		if used {
			inUse += int64(h.pageSize)
		}
	}
	return inUse, w.checkFreelist()
}

// use marks a page as used, and fails if it already is, or is a meta page or out of range.
func (w *pageWalker) use(id uint64) error {
	if id < 2 || id >= w.pages || w.used[id] {
		return errNoTree
	}
	w.used[id] = true
	return nil
}

// claim returns a page with its overflow.
func (w *pageWalker) claim(id uint64) ([]byte, error) {
	if err := w.use(id); err != nil {
		return nil, err
	}
	page := w.data[id*w.pageSize:]
	if order.Uint64(page) != id {
		return nil, fmt.Errorf("page %d bears another's number", id)
	}
	overflow := uint64(order.Uint32(page[12:]))
	for next := range overflow {
		if err := w.use(id + 1 + next); err != nil {
			return nil, err
		}
	}
	return page[:(1+overflow)*w.pageSize], nil
}

func kindAndCount(page []byte) (kind uint16, count uint64) {
	return order.Uint16(page[8:]), uint64(order.Uint16(page[10:]))
}

func (w *pageWalker) bucket(value []byte, visit visitor) error {
	if len(value) < bucketHeaderLen {
		return errNoTree
	}
	records, inline := &tree{pageWalker: w, visit: visit}, value[bucketHeaderLen:]
	if root := order.Uint64(value); root != 0 {
		return records.descend(root, nil, nil, 1)
	}
	if len(inline) < pageHeaderLen || order.Uint64(inline) != 0 || order.Uint16(inline[8:]) != leafPage {
		return errNoTree
	}
	return records.read(inline, nil, nil, 1)
}

// checkFreelist makes sure that no page in use is listed as free. etcd stores no freelist, but other tools do.
func (w *pageWalker) checkFreelist() error {
	if w.freelist == noFreelist {
		return nil
	}
	errFreelist := errors.New("its list of free pages is wrong")
	page, err := w.claim(w.freelist)
	if err != nil {
		return errFreelist
	}
	kind, count := kindAndCount(page)
	ids := page[pageHeaderLen:]
	if count == math.MaxUint16 {
		count, ids = order.Uint64(ids), ids[8:]
	}
	if kind != freelistPage || count > uint64(len(ids)/8) {
		return errFreelist
	}
	for i := range count {
		if w.use(order.Uint64(ids[8*i:])) != nil {
			return errFreelist
		}
	}
	return nil
}

// tree is one bucket's pages.
type tree struct {
	*pageWalker
	// flags are those of all its records: etcd has only buckets at the top, and none below.
	flags uint32
	visit visitor
	// height is the depth of the leaves, once one has been seen.
	height int
}

func (t *tree) descend(id uint64, from, below []byte, depth int) error {
	page, err := t.claim(id)
	if err != nil {
		return err
	}
	return t.read(page, from, below, depth)
}

// read checks a page whose keys must be at least from and, unless below is nil, less than below.
func (t *tree) read(page, from, below []byte, depth int) error {
	kind, count := kindAndCount(page)
	switch {
	case kind == branchPage && count > 0 && depth < maxHeight:
	case kind == leafPage && (t.height == 0 || t.height == depth):
		t.height = depth
	default:
		return errNoTree
	}
	var previous element
	for i := range count {
		e, ok := elementAt(page, i)
		if !ok {
			return errors.New("a record does not fit its page")
		}
		if bytes.Compare(e.key, from) < 0 || bytes.Compare(e.key, previous.key) <= 0 || below != nil && bytes.Compare(e.key, below) >= 0 {
			return errors.New("its keys are out of order")
		}
		var err error
		switch {
		case kind == leafPage && e.flags != t.flags:
			err = errors.New("its buckets are not laid out as etcd's")
		case kind == leafPage:
			err = t.visit(e.key, e.value)
		case i > 0:
			err = t.descend(previous.child, previous.key, e.key, depth+1)
		}
		if previous = e; err != nil {
			return err
		}
	}
	if kind == branchPage {
		return t.descend(previous.child, previous.key, below, depth+1)
	}
	return nil
}

// element is a branch's key and child, or a leaf's record.
type element struct {
	key, value []byte
	flags      uint32
	child      uint64
}

func elementAt(page []byte, i uint64) (e element, ok bool) {
	kind, count := kindAndCount(page)
	at, end := pageHeaderLen+i*elementLen, pageHeaderLen+count*elementLen
	if end > uint64(len(page)) {
		return e, false
	}
	fields, valueLen := page[at:], uint64(0)
	if kind == leafPage {
		e.flags, valueLen, fields = order.Uint32(fields), uint64(order.Uint32(fields[12:])), fields[4:]
	} else {
		e.child = order.Uint64(fields[8:])
	}
	start, keyLen := at+uint64(order.Uint32(fields)), uint64(order.Uint32(fields[4:]))
	if start < end || keyLen > bolt.MaxKeySize || start+keyLen+valueLen > uint64(len(page)) {
		return e, false
	}
	e.key, e.value = page[start:][:keyLen], page[start+keyLen:][:valueLen]
	return e, true
}
