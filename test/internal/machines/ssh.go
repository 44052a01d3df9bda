package machines

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// ServeSSH has run carry out the ssh calls that the machines make, one at a time and on the caller's goroutine, until done is closed.
func (s *Site) ServeSSH(done <-chan struct{}, run func(m *Machine, command string) (string, error)) {
	s.t.Helper()
	for {
		requests, _ := filepath.Glob(s.path("ssh", "*", "request"))
		for _, request := range requests {
			text, err := os.ReadFile(request)
			s.must(err)
			name, command, _ := strings.Cut(strings.TrimSpace(string(text)), " ")
			output, err := run(s.Machine(name), command)
			status, call := "0", filepath.Dir(request)
			if err != nil {
				status, output = "1", err.Error()
			}
			s.must(errors.Join(os.WriteFile(filepath.Join(call, "output"), []byte(output), 0o644),
				os.WriteFile(request, []byte(status), 0o644), os.Rename(request, filepath.Join(call, "status"))))
		}
		select {
		case <-done:
			return
		case <-time.After(50 * time.Millisecond):
		}
	}
}
