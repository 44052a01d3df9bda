package process

import (
	"io"
	"strings"
	"testing"
)

func TestOnlyACrashThatDataCanCauseCountsAgainstTheData(t *testing.T) {
	for log, want := range map[string]crash{
		"panic: page 7 already freed\nfatal error: later\n":                 {"page 7 already freed", true},
		"unexpected fault address 0x7f\nfatal error: fault\n":               {"fault", true},
		"fatal error: runtime: out of memory\n":                             {"runtime: out of memory", false},
		"runtime: failed to create new OS thread\nfatal error: newosproc\n": {"newosproc", false},
	} {
		if got := copyLog(strings.NewReader(log), io.Discard); got == nil || *got != want {
			t.Errorf("%q: got %+v, want %+v", log, got, want)
		}
	}
}
