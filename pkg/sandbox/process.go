package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"github.com/etcdpivot/etcdpivot/pkg/internal/netlab"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/self"
)

// Command is a program to run on a host.
type Command struct {
	// Name, if set, names the process for Sandbox.Process and its log for Sandbox.Log.
	Name string
	Args []string
	// Env adds to and overrides this process's environment.
	Env []string
	// A missing Stdin is empty. Missing outputs go to the log.
	Stdin, Stdout, Stderr *os.File
}

// Process is a program that was started in the sandbox.
type Process struct {
	// PID is its ID as other programs in the sandbox see it.
	PID int
	lab *netlab.Lab
}

// Spawn starts a program on the host.
func (h *Host) Spawn(c Command) (*Process, error) {
	if len(c.Args) == 0 {
		return nil, errors.New("no program was named")
	}
	path, err := findProgram(c.Args[0])
	if err != nil {
		return nil, err
	}
	empty, err := os.Open(os.DevNull)
	if err != nil {
		return nil, err
	}
	defer empty.Close()
	log, err := os.OpenFile(h.s.logFile(cmp.Or(c.Name, "other")), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	// No proxy can be reached from here.
	env := (&exec.Cmd{Env: append(self.EnvironWithoutProxy(), c.Env...)}).Environ()
	dir, _ := os.Getwd()
	program := netlab.Program{Name: c.Name, Path: path, Args: c.Args, Env: env, Dir: dir}
	pid, err := h.s.lab.Spawn(h.Name, program, cmp.Or(c.Stdin, empty), cmp.Or(c.Stdout, log), cmp.Or(c.Stderr, log))
	if err != nil {
		return nil, err
	}
	return &Process{PID: pid, lab: h.s.lab}, nil
}

// Process returns the latest process of that name, whether or not it still runs.
func (s *Sandbox) Process(name string) (*Process, error) {
	pid, _, err := s.lab.Find(name)
	if err == nil && pid == 0 {
		err = fmt.Errorf("%q has not been started in this sandbox", name)
	}
	if err != nil {
		return nil, err
	}
	return &Process{PID: pid, lab: s.lab}, nil
}

// Running reports whether a process of that name runs.
func (s *Sandbox) Running(name string) bool {
	_, running, _ := s.lab.Find(name)
	return running
}

// Signal signals the process, and not its children.
func (p *Process) Signal(sig syscall.Signal) error { return p.lab.Signal(p.PID, sig, false) }

// Kill ends the process with its children, and waits for them all.
func (p *Process) Kill() error {
	if err := p.lab.Signal(p.PID, syscall.SIGKILL, true); err != nil {
		return err
	}
	_, err := p.Wait(context.Background())
	return err
}

// Wait returns the exit code, which for a signal is 128 plus its number.
func (p *Process) Wait(ctx context.Context) (int, error) { return p.lab.Wait(ctx, p.PID) }

// Result is how a program ended. Its ExitCode is -1 if it could not be run to its end.
type Result struct {
	ExitCode       int
	Stdout, Stderr string
	command        string
	failure        error
}

// Err is nil for exit code 0, and otherwise includes the program's output.
func (r Result) Err() error {
	switch {
	case r.failure != nil:
		return fmt.Errorf("%s: %w: %s%s", r.command, r.failure, r.Stdout, r.Stderr)
	case r.ExitCode != 0:
		return fmt.Errorf("%s exited with %d: %s%s", r.command, r.ExitCode, r.Stdout, r.Stderr)
	}
	return nil
}

// Run runs a program on the host and captures its output. It is killed if ctx ends.
func (h *Host) Run(ctx context.Context, c Command) Result {
	r := Result{ExitCode: -1, command: strings.Join(c.Args, " ")}
	for _, output := range []**os.File{&c.Stdout, &c.Stderr} {
		if *output, r.failure = os.CreateTemp(h.s.dir, ".output-"); r.failure != nil {
			return r
		}
		defer os.Remove((*output).Name())
		defer (*output).Close()
	}
	p, err := h.Spawn(c)
	if err == nil {
		if r.ExitCode, err = p.Wait(ctx); err != nil {
			r.ExitCode, _ = -1, p.Kill()
		}
	}
	stdout, _ := os.ReadFile(c.Stdout.Name())
	stderr, _ := os.ReadFile(c.Stderr.Name())
	r.Stdout, r.Stderr, r.failure = string(stdout), string(stderr), err
	return r
}
