package progress

import (
	"slices"
	"strings"
	"testing"
	"time"
)

func TestBarRedrawsOneLineSparinglyAndErasesIt(t *testing.T) {
	var out strings.Builder
	bar, width := NewBar(&out, "Saving"), 46
	now := bar.start
	bar.width, bar.now = func() int { return width }, func() time.Time { return now }
	bar.Set(1<<20, 0)
	bar.Set(2<<20, 0)
	now = now.Add(2 * time.Second)
	bar.Set(4<<20, 8<<20)
	width = 20
	bar.Set(8<<20, 8<<20)
	bar.Close()
	want := []string{"", "Saving 1.0 MiB", "Saving [====     ]  50% of 8.0 MiB, 2.0 MiB/s", "Saving 100% of 8.0 ", ""}
	if got := strings.Split(out.String(), clearLine); !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func TestBarWritesFewPlainLinesToALog(t *testing.T) {
	var out strings.Builder
	bar := NewBar(&out, "Saving")
	for second := range int64(16) {
		bar.now = func() time.Time { return bar.start.Add(time.Duration(second) * time.Second) }
		bar.Set(second<<20, 20<<20)
	}
	if bar.Close(); out.String() != "Saving  50% of 20.0 MiB, 1.0 MiB/s\n" {
		t.Errorf("it wrote %q", out.String())
	}
}
