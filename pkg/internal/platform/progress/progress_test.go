package progress

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

func install(v *View) {
	v.Show(api.StageStartBootstrap, "")
	time.Sleep(1500 * time.Millisecond)
	v.Show(api.StageScaleUp, "cp-2 is silent\ncp-3 has not been seen")
	fmt.Fprintln(v, "a log line")
	time.Sleep(2 * time.Second)
	v.Show(api.StageScaleUp, "cp-2 is silent\ncp-3 has not been seen")
}

func TestOneLinePerChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		v := New(&out)
		install(v)
		v.Show(api.StageScaleUp, "cp-3 catches up")
		want := `   0.0s  StartBootstrap
   1.5s  PublishEndpoints  done
   1.5s  ScaleUp           cp-2 is silent; cp-3 has not been seen
a log line
   3.5s  ScaleUp           cp-3 catches up
`
		if diff := cmp.Diff(want, out.String()); diff != "" {
			t.Error(diff)
		}
	})
}

// screen is a terminal that knows one control sequence: go up, and erase from there on.
type screen struct{ lines []string }

var eraseUp = regexp.MustCompile(`^\x1b\[(\d+)A\x1b\[J$`)

func (s *screen) Write(p []byte) (int, error) {
	if m := eraseUp.FindSubmatch(p); m != nil {
		up, err := strconv.Atoi(string(m[1]))
		s.lines = s.lines[:len(s.lines)-up]
		return len(p), err
	}
	s.lines = append(s.lines, strings.Split(strings.TrimSuffix(string(p), "\n"), "\n")...)
	return len(p), nil
}

func TestTerminalShowsOneBlockBelowTheLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out screen
		v := New(&out)
		v.width = func() int { return 40 }
		install(v)
		v.Close()
		fmt.Fprintln(v, "timed out")
		want := []string{
			"a log line",
			"✓ StartBootstrap      1.5s",
			"✓ PublishEndpoints    0.0s",
			"▸ ScaleUp             2.0s",
			"    cp-2 is silent; cp-3 has not been s",
			"    een",
			"  HandOver",
			"  RemoveBootstrap",
			"  Complete",
			"timed out",
		}
		if diff := cmp.Diff(want, out.lines); diff != "" {
			t.Error(diff)
		}
	})
}
