package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
)

// tailLines is how much of each log Tails shows.
const tailLines = 60

func (s *Sandbox) logFile(name string) string { return s.Path("logs", name+".log") }

// Log returns everything that the processes of that name have written. A host's own command has the host's name.
func (s *Sandbox) Log(name string) string {
	data, _ := os.ReadFile(s.logFile(name))
	return string(data)
}

func (s *Sandbox) tail(name string, lines int) string {
	all := strings.SplitAfter(s.Log(name), "\n")
	return strings.Join(all[max(len(all)-lines, 0):], "")
}

// Tails returns the end of every log, for a report of a failure.
func (s *Sandbox) Tails() string {
	var b strings.Builder
	files, _ := os.ReadDir(s.Path("logs"))
	for _, file := range files {
		name, lines := strings.TrimSuffix(file.Name(), ".log"), tailLines
		if strings.HasPrefix(name, "kube") {
			lines /= 6
		}
		fmt.Fprintf(&b, "--- %s\n%s", name, s.tail(name, lines))
	}
	return b.String()
}

// T is the part of *testing.T that StartT needs.
type T interface {
	Helper()
	Context() context.Context
	Cleanup(func())
	Failed() bool
	Log(...any)
	Error(...any)
	Fatal(...any)
	Skip(...any)
}

// StartT is Start for a test. It skips the test where the machine cannot run a sandbox,
// unless $ETCDPIVOT_REQUIRE_SANDBOX is set. When the test ends it closes the sandbox, after showing the logs if it failed.
func StartT(t T, opts Options) *Sandbox {
	t.Helper()
	s, err := Start(t.Context(), opts)
	if _, unsupported := errors.AsType[*UnsupportedError](err); unsupported && os.Getenv("ETCDPIVOT_REQUIRE_SANDBOX") == "" {
		t.Skip(err)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log("\n" + s.Tails())
		}
		if err := s.Close(); err != nil {
			t.Error(err)
		}
	})
	return s
}
