//go:build kubelet

package kubelet

import (
	"bytes"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/test/internal/machines"
)

// process is a command that runs beside the test, and at most until it ends.
type process struct {
	done chan struct{}
	err  error
}

func start(t testing.TB, m *machines.Machine, name string, args ...string) *process {
	t.Helper()
	var out bytes.Buffer
	cmd := m.Command(t.Context(), name, args...)
	cmd.Stdout, cmd.Stderr = &out, &out
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	p := &process{done: make(chan struct{})}
	go func() {
		defer close(p.done)
		p.err = cmd.Wait()
	}()
	t.Cleanup(func() {
		if <-p.done; t.Failed() {
			t.Logf("on %s, %s %q ended its output with:\n%s", m.Name, name, args, out.Bytes()[max(0, out.Len()-4096):])
		}
	})
	return p
}

// succeeds waits for the command to end, which must be with exit code 0.
func (p *process) succeeds(t testing.TB) {
	t.Helper()
	select {
	case <-p.done:
	case <-time.After(machines.Patience):
		t.Fatal("gave up waiting for a command to end")
	}
	if p.err != nil {
		t.Fatal(p.err)
	}
}
