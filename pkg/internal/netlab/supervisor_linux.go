package netlab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"
)

const dialTimeout = 10 * time.Second

type supervisor struct {
	network   *network
	processes *processes
}

// Supervise is the supervisor process. It returns when it is told to, or its creator has gone.
func Supervise() error {
	if os.Getpid() != 1 {
		return fmt.Errorf("%s is run by the sandbox; use \"etcdpivot sandbox\"", Command)
	}
	socket := os.NewFile(3, "control")
	listener, err := net.FileListener(socket)
	if err = errors.Join(err, socket.Close()); err != nil {
		return err
	}
	if err := syscall.Mount("", "/", "", syscall.MS_REC|syscall.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("making the mounts private: %w", err)
	}
	// A container may forbid this. Then only tools that list processes are misled.
	_ = syscall.Mount("proc", "/proc", "proc", syscall.MS_NOSUID|syscall.MS_NODEV|syscall.MS_NOEXEC, "")
	s := &supervisor{processes: newProcesses()}
	if s.network, err = newNetwork(); err != nil {
		return err
	}
	if info, err := os.Stdin.Stat(); err == nil && info.Mode()&os.ModeNamedPipe != 0 {
		go func() {
			_, _ = io.Copy(io.Discard, os.Stdin)
			_ = listener.Close()
		}()
	}
	for {
		conn, err := listener.Accept()
		if err != nil {
			return nil //nolint:nilerr // The listener is closed to end the process.
		}
		if unixConn, ok := conn.(*net.UnixConn); ok {
			go s.serve(unixConn, listener)
		}
	}
}

func (s *supervisor) serve(conn *net.UnixConn, listener net.Listener) {
	defer conn.Close()
	req, files, err := receive[request](conn)
	if err != nil {
		return
	}
	var r reply
	var passed []syscall.Conn
	switch {
	case req.Addresses != nil:
		err = s.network.setAddresses(req.Host, *req.Addresses)
	case req.Plugged != nil:
		err = s.network.plug(req.Host, *req.Plugged)
	case req.Block != nil:
		err = s.network.block(req.Host, *req.Block)
	case req.Dial != nil:
		var dialled *net.TCPConn
		if dialled, err = s.dial(req.Host, *req.Dial); err == nil {
			defer dialled.Close()
			passed = append(passed, dialled)
		}
	case req.Forward != nil:
		err = s.forward(files[0], req.Host, *req.Forward)
	case req.Spawn != nil:
		err = s.network.inside(req.Host, func() (err error) {
			r.PID, err = s.processes.spawn(*req.Spawn, files)
			return err
		})
	case req.Signal != nil:
		s.processes.signal(*req.Signal)
	case req.Find != nil:
		r.PID, r.Running = s.processes.find(*req.Find)
	case req.Wait != nil:
		r.ExitCode, err = s.processes.wait(*req.Wait)
	case req.Shutdown:
		s.processes.killAll()
		defer listener.Close()
	}
	closeAll(files)
	if err != nil {
		r.Err = err.Error()
		r.Errno, _ = errors.AsType[syscall.Errno](err)
	}
	_ = send(conn, r, passed...)
}

func (s *supervisor) dial(host string, to netip.AddrPort) (conn *net.TCPConn, err error) {
	err = s.network.inside(host, func() error {
		conn, err = (&net.Dialer{Timeout: dialTimeout}).DialTCP(context.Background(), "tcp", netip.AddrPort{}, to)
		return err
	})
	return conn, err
}

func (s *supervisor) forward(socket *os.File, host string, to netip.AddrPort) error {
	listener, err := net.FileListener(socket)
	if err != nil {
		return err
	}
	relay := func(outside net.Conn) {
		defer outside.Close()
		inside, err := s.dial(host, to)
		if err != nil {
			return
		}
		defer inside.Close()
		go func() {
			_, _ = io.Copy(inside, outside)
			_ = inside.CloseWrite()
		}()
		_, _ = io.Copy(outside, inside)
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go relay(conn)
		}
	}()
	return nil
}

// isolation gives the supervisor its namespaces.
func isolation() (*syscall.SysProcAttr, error) {
	attr := &syscall.SysProcAttr{Setsid: true, Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWPID | syscall.CLONE_NEWNS}
	if os.Geteuid() != 0 {
		attr.Cloneflags |= syscall.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	return attr, nil
}
