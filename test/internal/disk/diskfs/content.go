package diskfs

import "maps"

const pageSize = 4096

type page [pageSize]byte

// content is a sparse file whose writes stay apart from its synced pages until sync.
type content struct {
	size, syncedSize int64
	// A nil page in dirty is one that a truncation has removed. A page in synced never changes.
	dirty, synced map[int64]*page
}

func newContent() content {
	return content{dirty: map[int64]*page{}, synced: map[int64]*page{}}
}

// page returns nil for a hole.
func (c *content) page(index int64) *page {
	if p, found := c.dirty[index]; found {
		return p
	}
	return c.synced[index]
}

func (c *content) writable(index int64) *page {
	if c.dirty[index] == nil {
		fresh := new(page)
		if old := c.page(index); old != nil {
			*fresh = *old
		}
		c.dirty[index] = fresh
	}
	return c.dirty[index]
}

func (c *content) read(into []byte, offset int64) []byte {
	into = into[:max(0, min(int64(len(into)), c.size-offset))]
	var hole page
	for done := int64(0); done < int64(len(into)); {
		at := offset + done
		p := c.page(at / pageSize)
		if p == nil {
			p = &hole
		}
		done += int64(copy(into[done:], p[at%pageSize:]))
	}
	return into
}

func (c *content) write(data []byte, offset int64) {
	for len(data) > 0 {
		n := copy(c.writable(offset / pageSize)[offset%pageSize:], data)
		data, offset = data[n:], offset+int64(n)
	}
	c.size = max(c.size, offset)
}

func (c *content) truncate(size int64) {
	if size < c.size {
		clear(c.writable(size / pageSize)[size%pageSize:])
		for _, pages := range []map[int64]*page{c.dirty, c.synced} {
			for index := range pages {
				if index > size/pageSize {
					c.dirty[index] = nil
				}
			}
		}
	}
	c.size = size
}

func (c *content) sync() {
	maps.Copy(c.synced, c.dirty)
	c.dirty, c.syncedSize = map[int64]*page{}, c.size
}

// afterPowerCut returns the content as of the last sync.
func (c *content) afterPowerCut() content {
	return content{size: c.syncedSize, syncedSize: c.syncedSize, dirty: map[int64]*page{}, synced: maps.Clone(c.synced)}
}
