package kubelet

import (
	"bytes"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/test/internal/machines"
)

// Process is a command that runs beside the test, and at most until it ends.
type Process struct {
	Done chan struct{}
	err  error
}

func Start(t testing.TB, m *machines.Machine, name string, args ...string) *Process {
	t.Helper()
	var out bytes.Buffer
	cmd := m.Command(t.Context(), name, args...)
	cmd.Stdout, cmd.Stderr = &out, &out
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	p := &Process{Done: make(chan struct{})}
	go func() {
		defer close(p.Done)
		p.err = cmd.Wait()
	}()
	t.Cleanup(func() {
		if <-p.Done; t.Failed() {
			t.Logf("on %s, %s %q ended its output with:\n%s", m.Name, name, args, out.Bytes()[max(0, out.Len()-4096):])
		}
	})
	return p
}

// Succeeds waits for the command to end, which must be with exit code 0.
func (p *Process) Succeeds(t testing.TB) {
	t.Helper()
	select {
	case <-p.Done:
	case <-time.After(machines.Patience):
		t.Fatal("gave up waiting for a command to end")
	}
	if p.err != nil {
		t.Fatal(p.err)
	}
}
