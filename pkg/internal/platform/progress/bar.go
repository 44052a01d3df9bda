package progress

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

const (
	redrawInterval = 100 * time.Millisecond
	logInterval    = 10 * time.Second
	maxBarWidth    = 30
	clearLine      = "\r\x1b[K"
)

// Bar shows a transfer on one line of a terminal, and as a plain line every ten seconds in a log. It is safe for concurrent use.
type Bar struct {
	out   io.Writer
	label string
	// width is 0 unless out is a terminal.
	width func() int
	now   func() time.Time

	mu                   sync.Mutex
	start, drawn, logged time.Time
}

// NewBar returns a bar that measures the transfer rate from now.
func NewBar(out io.Writer, label string) *Bar {
	return &Bar{out: out, label: label, width: New(out).width, now: time.Now, start: time.Now()}
}

// Set takes the bytes done so far, of a total that is 0 if unknown. It is cheap enough to call for every read.
func (b *Bar) Set(done, total int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := b.now()
	if now.Sub(b.drawn) < redrawInterval && done != total {
		return
	}
	b.drawn = now
	if width := b.width(); width > 0 {
		// A line that wraps could not be cleared.
		line := []rune(b.line(done, total, now.Sub(b.start), width-1))
		fmt.Fprint(b.out, clearLine+string(line[:min(len(line), width-1)]))
	} else if now.Sub(cmp.Or(b.logged, b.start)) >= logInterval {
		b.logged = now
		fmt.Fprintln(b.out, b.line(done, total, now.Sub(b.start), 0))
	}
}

func (b *Bar) line(done, total int64, elapsed time.Duration, width int) string {
	var rate string
	if elapsed >= time.Second {
		rate = fmt.Sprintf(", %s/s", api.Size(float64(done)/elapsed.Seconds()))
	}
	if total <= 0 {
		return fmt.Sprintf("%s %s%s", b.label, api.Size(done), rate)
	}
	done = min(done, total)
	figures := fmt.Sprintf("%3d%% of %s%s", 100*done/total, api.Size(total), rate)
	room := min(maxBarWidth, width-len(b.label+" [] "+figures))
	if room < 5 {
		return b.label + " " + figures
	}
	filled := int(int64(room) * done / total)
	return fmt.Sprintf("%s [%s%s] %s", b.label, strings.Repeat("=", filled), strings.Repeat(" ", room-filled), figures)
}

// Close erases the bar, so that later text starts on a clean line.
func (b *Bar) Close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.drawn.IsZero() && b.width() > 0 {
		fmt.Fprint(b.out, clearLine)
	}
	b.drawn = time.Time{}
}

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
