// Package meter tells how far a stream has been read.
package meter

import "io"

// Reader reads r, and tells report, unless that is nil, how much of the total is done.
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
