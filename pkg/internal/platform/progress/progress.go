// Package progress measures how much of a stream has been read, and shows that or an install's stages: live on a
// terminal, and otherwise as one line per change.
package progress

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
)

// View is safe for concurrent use. Text written to it appears above the live block.
type View struct {
	out io.Writer
	// width is 0 unless out is a terminal.
	width func() int
	start time.Time

	mu      sync.Mutex
	began   map[api.Stage]time.Duration
	stage   api.Stage
	waiting string
	drawn   int
}

// New returns a view that measures times from now.
func New(out io.Writer) *View {
	v := &View{out: out, start: time.Now(), width: func() int { return 0 }, began: map[api.Stage]time.Duration{}}
	if f, ok := out.(*os.File); ok && term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb" {
		v.width = func() int {
			columns, _, _ := term.GetSize(int(f.Fd()))
			return max(columns, 40)
		}
	}
	return v
}

// Show takes the present state. Call it several times a second to keep the times running.
func (v *View) Show(stage api.Stage, waitingFor string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	// Joined errors span lines, which would break both one line per change and the count for erasing.
	waitingFor = strings.ReplaceAll(waitingFor, "\n", "; ")
	now, live := time.Since(v.start), v.width() > 0
	for _, s := range api.Stages() {
		if _, seen := v.began[s]; !seen && stage.Reached(s) {
			// A stage can begin and end between two updates, and is still reported.
			if v.began[s] = now; !live && s != stage {
				v.line(now, s, "done")
			}
		}
	}
	changed := stage != v.stage || waitingFor != v.waiting
	v.stage, v.waiting = stage, waitingFor
	if live {
		v.erase()
		v.draw()
	} else if changed {
		v.line(now, stage, waitingFor)
	}
}

// Follow shows what read gives until stop is called.
func (v *View) Follow(ctx context.Context, read func(context.Context) (api.Status, error)) (stop func()) {
	return Poll(ctx, read, func(s api.Status) { v.Show(s.Stage, s.WaitingFor) })
}

// Poll passes what read gives to show, several times a second, until stop is called.
func Poll(ctx context.Context, read func(context.Context) (api.Status, error), show func(api.Status)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var showing sync.WaitGroup
	showing.Go(func() {
		for wake.Sleep(ctx, 100*time.Millisecond) {
			if status, err := read(ctx); err == nil {
				show(status)
			}
		}
	})
	return func() {
		cancel()
		showing.Wait()
	}
}

func (v *View) line(at time.Duration, stage api.Stage, text string) {
	fmt.Fprintln(v.out, strings.TrimRight(fmt.Sprintf("%6.1fs  %-16s  %s", at.Seconds(), stage, text), " "))
}

func (v *View) Write(p []byte) (int, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	shown := v.drawn > 0
	v.erase()
	n, err := v.out.Write(p)
	if shown {
		v.draw()
	}
	return n, err
}

// Close leaves the block as it stands, and lets later text follow it.
func (v *View) Close() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.drawn = 0
}

func (v *View) erase() {
	if v.drawn > 0 {
		fmt.Fprintf(v.out, "\x1b[%dA\x1b[J", v.drawn)
		v.drawn = 0
	}
}

func (v *View) draw() {
	var lines []string
	stages, now := api.Stages(), time.Since(v.start)
	for i, s := range stages {
		switch {
		case !v.stage.Reached(s):
			lines = append(lines, "  "+string(s))
		case s == api.StageComplete:
			lines = append(lines, fmt.Sprintf("✓ %-16s %6.1fs in all", s, v.began[s].Seconds()))
		case s != v.stage:
			lines = append(lines, fmt.Sprintf("✓ %-16s %6.1fs", s, (v.began[stages[i+1]]-v.began[s]).Seconds()))
		default:
			lines = append(lines, fmt.Sprintf("▸ %-16s %6.1fs", s, (now-v.began[s]).Seconds()))
			// Lines are broken here, since erasing counts them.
			for part := range slices.Chunk([]rune(v.waiting), v.width()-5) {
				lines = append(lines, "    "+string(part))
			}
		}
	}
	fmt.Fprintln(v.out, strings.Join(lines, "\n"))
	v.drawn = len(lines)
}
