// Package logsink wraps a log writer so that a blocked reader, such as a full pipe, cannot block the process that logs.
// It also applies the config's log level and format.
package logsink

import (
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync"
	"time"
)

// writeTimeout is how long a write is waited for. Lines that arrive while it is still blocked are dropped.
const writeTimeout = 250 * time.Millisecond

type sink struct {
	to io.Writer

	mu sync.Mutex
	// pending is closed when the last line has been written.
	pending chan struct{}
	dropped int
}

// New returns a writer that is safe for concurrent use, and never fails.
func New(to io.Writer) io.Writer {
	s := &sink{to: to, pending: make(chan struct{})}
	close(s.pending)
	return s
}

func (s *sink) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	select {
	case <-s.pending:
	default:
		s.dropped++
		return len(p), nil
	}
	var text []byte
	if s.dropped > 0 {
		text = formatted(fmt.Appendf(text, "%d lines were dropped, because the log was not being read.\n", s.dropped))
	}
	text, written := append(text, formatted(p)...), make(chan struct{})
	s.pending, s.dropped = written, 0
	go func() {
		defer close(written)
		_, _ = s.to.Write(text)
	}()
	select {
	case <-written:
	case <-time.After(writeTimeout):
	}
	return len(p), nil
}

// formatted keeps a JSON log valid when text reaches it that no logger has written, such as a child process's panic.
func formatted(entry []byte) []byte {
	if !asJSON.Load() || len(entry) == 0 || entry[0] == '{' && json.Valid(entry) {
		return entry
	}
	return jsonLine(slog.LevelInfo, strings.TrimSuffix(string(entry), "\n"))
}
