package process

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/logsink"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/self"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

// Command is the hidden command under which this binary runs server.Main.
const Command = "run-member"

// LogFormatVar is the environment variable with the format that a child process logs in until SetLogFormat.
const LogFormatVar = "ETCDPIVOT_MEMBER_LOG_FORMAT"

// SideJobVar is set in the environment of a process that must yield to the member.
const SideJobVar = "ETCDPIVOT_SIDE_JOB"

// Process is the agent's handle on a member process.
type Process struct {
	rpc.Conn
	cmd    *exec.Cmd
	exited chan struct{}
	err    error
}

// Spawn starts an idle member process, whose log goes to log.
func Spawn(ctx context.Context, log io.Writer) (*Process, error) {
	// etcd's peer transport honours proxy variables, and raft must never go through a proxy.
	return spawn(ctx, log, self.EnvironWithoutProxy())
}

// SpawnSideJob starts a process for work that no repair waits for. It keeps the proxy settings, since S3 may need them.
func SpawnSideJob(ctx context.Context, log io.Writer) (*Process, error) {
	return spawn(ctx, log, append(os.Environ(), SideJobVar+"=true"))
}

func spawn(ctx context.Context, log io.Writer, env []string) (*Process, error) {
	conn, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	format := logsink.Format()
	// This path is the running program even after an upgrade has replaced the file.
	cmd := &exec.Cmd{Path: "/proc/self/exe", Args: []string{os.Args[0], Command, "-v", strconv.Itoa(logsink.Verbosity())}}
	cmd.ExtraFiles = []*os.File{theirs}
	cmd.Env = append(slices.Clip(env), LogFormatVar+"="+string(format))
	cmd.SysProcAttr = dieWithParent()
	p, started := &Process{cmd: cmd, exited: make(chan struct{})}, make(chan error)
	alive, ended := context.WithCancel(context.Background())
	go func() {
		defer close(p.exited)
		defer ended()
		defer conn.Close()
		p.err = run(cmd, log, started)
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("starting the member process: %w", err)
	}

	transport := http.Transport{
		Protocols:   PlainHTTP2(),
		DialContext: func(context.Context, string, string) (net.Conn, error) { return conn, nil },
	}
	client, err := transport.NewClientConn(ctx, "http", "member:0")
	if err != nil {
		p.Kill()
		return nil, err
	}
	p.Conn = rpc.Conn{Transport: client, URL: "http://member"}
	go logsink.FollowFormat(alive, func(now api.LogFormat) {
		if now != format && SetLogFormat.Send(alive, p.Conn, now) == nil {
			format = now
		}
	})
	return p, nil
}

// run stays on its OS thread until the process has ended, because the kernel sends Pdeathsig when that thread exits.
func run(cmd *exec.Cmd, log io.Writer, started chan<- error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	stderr, err := cmd.StderrPipe()
	if err == nil {
		err = cmd.Start()
	}
	if started <- err; err != nil {
		return err
	}
	cause := copyLog(stderr, log)
	if err = cmd.Wait(); err != nil && cause != nil {
		return cause
	}
	return err
}

// ErrInterrupted marks a failure of CallIsolated that says nothing about the data.
var ErrInterrupted = errors.New("the work was interrupted")

// CallIsolated makes one call to a new process, for work that can crash on damaged data.
func CallIsolated[Req, Reply any](ctx context.Context, log io.Writer, m rpc.Method[Req, Reply], req Req) (Reply, error) {
	return callIn(ctx, Spawn, log, m, req)
}

// CallSideJob is CallIsolated in a process that yields to the member.
func CallSideJob[Req, Reply any](ctx context.Context, log io.Writer, m rpc.Method[Req, Reply], req Req) (Reply, error) {
	return callIn(ctx, SpawnSideJob, log, m, req)
}

type spawner func(context.Context, io.Writer) (*Process, error)

func callIn[Req, Reply any](ctx context.Context, spawn spawner, log io.Writer, m rpc.Method[Req, Reply], req Req) (reply Reply, err error) {
	p, err := spawn(ctx, log)
	if err != nil {
		return reply, errors.Join(ErrInterrupted, err)
	}
	defer p.Kill()
	if reply, err = m.Call(ctx, p.Conn, req); err == nil {
		return reply, nil
	} else if fail.NotYet.Is(err) {
		return reply, fmt.Errorf("%w: %w", ErrInterrupted, err)
	}
	select {
	case <-ctx.Done():
		return reply, errors.Join(ErrInterrupted, ctx.Err())
	case <-p.Exited():
		if cause, crashed := errors.AsType[*crash](p.Err()); !crashed || !cause.causedByData {
			return reply, errors.Join(ErrInterrupted, p.Err())
		}
		return reply, fmt.Errorf("reading it crashes: %w", p.Err())
	case <-time.After(time.Second):
		return reply, err
	}
}

func socketPair() (net.Conn, *os.File, error) {
	syscall.ForkLock.RLock()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(fds[0])
		syscall.CloseOnExec(fds[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, nil, err
	}
	ours, theirs := os.NewFile(uintptr(fds[0]), "agent"), os.NewFile(uintptr(fds[1]), "member")
	defer ours.Close()
	conn, err := net.FileConn(ours)
	if err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return conn, theirs, nil
}

func PlainHTTP2() *http.Protocols {
	var p http.Protocols
	p.SetUnencryptedHTTP2(true)
	return &p
}

// crash is the fatal error or panic that a process logged before it died.
type crash struct {
	text string
	// causedByData is false if the Go runtime failed, for example for lack of memory or threads.
	causedByData bool
}

func (c *crash) Error() string { return c.text }

func crashIn(line string) *crash {
	for _, prefix := range []string{FatalPrefix, "panic: "} {
		if text, ok := strings.CutPrefix(line, prefix); ok {
			return &crash{strings.TrimSpace(text), true}
		}
	}
	text, fatal := strings.CutPrefix(strings.TrimSpace(line), "fatal error: ")
	if !fatal {
		return nil
	}
	// These two are caused by database pages that point beyond the file, or form a cycle.
	return &crash{text, text == "fault" || text == "stack overflow"}
}

// copyLog copies the member's log, and returns why it died, if it said so.
func copyLog(from io.Reader, to io.Writer) (cause *crash) {
	for r := bufio.NewReader(from); ; {
		line, err := r.ReadString('\n')
		_, _ = io.WriteString(to, line)
		if cause = cmp.Or(cause, crashIn(line)); err != nil {
			return cause
		}
	}
}

// Exited is closed when the process has ended.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Err waits for the process to end, and says why it crashed. It is nil after Stop and after a removal.
func (p *Process) Err() error {
	<-p.exited
	return p.err
}

// KillNoWait kills the process without waiting: one that is stuck in a hung file system exits only when that responds.
func (p *Process) KillNoWait() { _ = p.cmd.Process.Kill() }

// Kill ends the process and waits for it.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill()
	<-p.exited
}

// FatalPrefix starts the line from which the agent learns why its member died.
const FatalPrefix = "etcd cannot go on: "

// CrashOnPanic lets a panic end the process. In a handler net/http would recover it, and leave etcd half started.
func CrashOnPanic(fn func() error) error {
	result := make(chan error)
	go func() { result <- fn() }()
	return <-result
}
