// Package meter reports how much of a stream has been read, for progress bars and stall detection.
package meter

import "io"

// Reader wraps r, and calls report after each read with the bytes read so far. report may be nil.
func Reader(r io.Reader, total int64, report func(done, total int64)) io.Reader {
	if report == nil {
		return r
	}
	return &reader{r: r, total: total, report: report}
}

type reader struct {
	r           io.Reader
	done, total int64
	report      func(done, total int64)
}

func (m *reader) Read(p []byte) (int, error) {
	n, err := m.r.Read(p)
	if m.done += int64(n); n > 0 {
		m.report(m.done, m.total)
	}
	return n, err
}
