package netlab

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

// Command is the hidden command under which the etcdpivot binary runs Supervise.
const Command = "run-lab"

// ErrNamespaces means that this machine does not let this user make the namespaces.
var ErrNamespaces = errors.New("network namespaces cannot be made here")

// ErrDown means that no supervisor runs in the directory.
var ErrDown = errors.New("no sandbox is running")

// Lab is a handle on the supervisor of a directory. Any process may hold one.
type Lab struct {
	Dir string
	// lifeline is a pipe to a supervisor that is not detached. It closes when this process ends in any way, which ends the supervisor.
	lifeline *os.File
	exited   chan struct{}
}

// Start runs binary as the supervisor. A detached one outlives this process.
func Start(ctx context.Context, dir, binary string, detached bool) (*Lab, error) {
	socket, err := atSocket(dir, func(addr *net.UnixAddr) (*os.File, error) {
		l, err := net.ListenUnix(addr.Net, addr)
		if err != nil {
			return nil, err
		}
		l.SetUnlinkOnClose(false)
		defer l.Close()
		return l.File()
	})
	if err != nil {
		return nil, err
	}
	log, err := os.Create(filepath.Join(dir, "supervisor.log"))
	if err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	handed := []*os.File{socket, log}
	l := &Lab{Dir: dir, exited: make(chan struct{})}
	cmd := &exec.Cmd{Path: binary, Args: []string{binary, Command}, Dir: "/", Stderr: log, ExtraFiles: []*os.File{socket}}
	cmd.SysProcAttr, err = isolation()
	if err == nil && !detached {
		var theirs *os.File
		if theirs, l.lifeline, err = os.Pipe(); err == nil {
			cmd.Stdin, handed = theirs, append(handed, theirs)
		}
	}
	if err == nil {
		err = cmd.Start()
	}
	closeAll(handed)
	if err != nil {
		_ = l.lifeline.Close()
		if errors.Is(err, syscall.EPERM) || errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EINVAL) || errors.Is(err, syscall.EUSERS) {
			err = fmt.Errorf("%w (%w)", ErrNamespaces, err)
		}
		return nil, err
	}
	go func() {
		_ = cmd.Wait()
		close(l.exited)
	}()
	// Some systems let a user make the namespaces, and then grant no rights inside them.
	if _, _, err := l.call(ctx, request{Find: new("")}); err != nil {
		_, _ = cmd.Process.Kill(), l.lifeline.Close()
		<-l.exited
		if said, _ := os.ReadFile(log.Name()); ctx.Err() == nil {
			err = fmt.Errorf("%w (%s)", ErrNamespaces, said[:max(len(said)-1, 0)])
		}
		return nil, err
	}
	return l, nil
}

func (l *Lab) call(ctx context.Context, req request, files ...syscall.Conn) (reply, []*os.File, error) {
	conn, err := atSocket(l.Dir, func(addr *net.UnixAddr) (*net.UnixConn, error) { return net.DialUnix(addr.Net, nil, addr) })
	if err != nil {
		return reply{}, nil, fmt.Errorf("%w in %s", ErrDown, l.Dir)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err := send(conn, req, files...); err != nil {
		return reply{}, nil, errors.Join(ctx.Err(), err)
	}
	r, passed, err := receive[reply](conn)
	switch {
	case err != nil && ctx.Err() != nil:
		err = ctx.Err()
	case err != nil:
		err = fmt.Errorf("%w in %s any more", ErrDown, l.Dir)
	case r.Errno != 0 && req.Dial != nil:
		err = &net.OpError{Op: "dial", Net: "tcp", Addr: net.TCPAddrFromAddrPort(*req.Dial), Err: r.Errno}
	case r.Err != "":
		err = errors.New(r.Err)
	}
	return r, passed, err
}

func (l *Lab) do(req request, files ...syscall.Conn) error {
	_, _, err := l.call(context.Background(), req, files...)
	return err
}

// SetAddresses replaces a host's addresses, and makes the host if it is new.
func (l *Lab) SetAddresses(host string, addresses []netip.Prefix) error {
	return l.do(request{Host: host, Addresses: &addresses})
}

// Plug connects a host to the bridge, and lifts its blocks; or disconnects it.
func (l *Lab) Plug(host string, in bool) error { return l.do(request{Host: host, Plugged: &in}) }

// Block adds a firewall rule to a host.
func (l *Lab) Block(host string, b Block) error { return l.do(request{Host: host, Block: &b}) }

// Dial connects from a host.
func (l *Lab) Dial(ctx context.Context, host string, to netip.AddrPort) (net.Conn, error) {
	_, files, err := l.call(ctx, request{Host: host, Dial: &to})
	defer closeAll(files)
	if err != nil {
		return nil, err
	}
	return net.FileConn(files[0])
}

// Forward opens a port on this machine's loopback that leads, from a host, to the given address.
func (l *Lab) Forward(host string, to netip.AddrPort) (string, error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return "", err
	}
	defer listener.Close()
	return listener.Addr().String(), l.do(request{Host: host, Forward: &to}, listener)
}

// Spawn starts a program on a host, in a process group of its own, and returns its ID inside the lab.
func (l *Lab) Spawn(host string, p Program, stdin, stdout, stderr *os.File) (int, error) {
	r, _, err := l.call(context.Background(), request{Host: host, Spawn: &p}, stdin, stdout, stderr)
	return r.PID, err
}

// Find returns the latest process of that name, or 0, and whether it still runs.
func (l *Lab) Find(name string) (pid int, running bool, err error) {
	r, _, err := l.call(context.Background(), request{Find: &name})
	return r.PID, r.Running, err
}

// Signal signals a process or its whole group. One that has ended is no error.
func (l *Lab) Signal(pid int, sig syscall.Signal, group bool) error {
	return l.do(request{Signal: &signalRequest{pid, sig, group}})
}

// Wait returns the exit code, which for a signal is 128 plus its number.
func (l *Lab) Wait(ctx context.Context, pid int) (int, error) {
	r, _, err := l.call(ctx, request{Wait: &pid})
	return r.ExitCode, err
}

// Close ends every process, and returns once they are gone.
func (l *Lab) Close() {
	_ = l.do(request{Shutdown: true})
	if l.exited != nil {
		_ = l.lifeline.Close()
		<-l.exited
	}
}
