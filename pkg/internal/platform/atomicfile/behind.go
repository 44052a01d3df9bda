package atomicfile

import (
	"io"
	"os"
)

// WriteBehind returns a writer that starts writeback as it goes. Flushing gigabytes at the end would take longer, and
// stall the WAL of a member on the same disk.
func WriteBehind(file *os.File) io.Writer { return &writeBehind{file: file} }

type writeBehind struct {
	file             *os.File
	written, flushed int64
}

func (w *writeBehind) Write(p []byte) (int, error) {
	const stride = 8 << 20
	n, err := w.file.Write(p)
	if w.written += int64(n); w.written-w.flushed >= stride {
		startWriting(w.file, w.flushed, w.written-w.flushed)
		w.flushed = w.written
	}
	return n, err
}
