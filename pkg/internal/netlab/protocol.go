// Package netlab gives the sandbox its hosts: network namespaces on a bridge that is connected to nothing else.
//
// A supervisor owns them all as the first process of its own PID namespace,
// so when it ends the kernel leaves no process, link or address behind.
package netlab

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
)

// request has one field set. It travels in one packet, with any files beside it.
type request struct {
	Host string

	Addresses *[]netip.Prefix
	Plugged   *bool
	Block     *Block
	Dial      *netip.AddrPort
	Forward   *netip.AddrPort
	Spawn     *Program
	Signal    *signalRequest
	Find      *string
	Wait      *int
	Shutdown  bool
}

type signalRequest struct {
	PID    int
	Signal syscall.Signal
	Group  bool
}

type reply struct {
	Err      string
	Errno    syscall.Errno
	PID      int
	Running  bool
	ExitCode int
}

// Program is what to run on a host.
type Program struct {
	// Name, if set, lets Find return the process.
	Name string
	Path string
	Args []string
	Env  []string
	Dir  string
}

// Block is a firewall rule that silently drops TCP packets.
type Block struct {
	Port     uint16
	Outbound bool
}

func send[T request | reply](conn *net.UnixConn, message T, files ...syscall.Conn) error {
	data, err := json.Marshal(message)
	if err != nil {
		return err
	}
	var fds []int
	for _, f := range files {
		raw, err := f.SyscallConn()
		if err == nil {
			err = raw.Control(func(fd uintptr) { fds = append(fds, int(fd)) })
		}
		if err != nil {
			return err
		}
	}
	var rights []byte
	if len(fds) > 0 {
		rights = syscall.UnixRights(fds...)
	}
	_, _, err = conn.WriteMsgUnix(data, rights, nil)
	return err
}

// packet has room for a program's whole environment. Packets are pooled, because tests poll.
type packet [192 << 10]byte

var packets = sync.Pool{New: func() any { return new(packet) }}

func receive[T request | reply](conn *net.UnixConn) (message T, files []*os.File, err error) {
	buffer := packets.Get().(*packet)
	defer packets.Put(buffer)
	data, control := buffer[:], make([]byte, syscall.CmsgSpace(3*4))
	n, controlLen, _, _, err := conn.ReadMsgUnix(data, control)
	if err != nil || n == 0 {
		return message, nil, errors.Join(err, io.EOF)
	}
	headers, err := syscall.ParseSocketControlMessage(control[:controlLen])
	for _, header := range headers {
		fds, _ := syscall.ParseUnixRights(&header)
		for _, fd := range fds {
			files = append(files, os.NewFile(uintptr(fd), "passed"))
		}
	}
	return message, files, errors.Join(err, json.Unmarshal(data[:n], &message))
}

// atSocket names the control socket through its open directory, because a socket's path may be only 108 bytes.
func atSocket[T any](dir string, use func(*net.UnixAddr) (T, error)) (result T, err error) {
	d, err := os.Open(dir)
	if err != nil {
		return result, err
	}
	defer d.Close()
	return use(&net.UnixAddr{Net: "unixpacket", Name: fmt.Sprintf("/proc/self/fd/%d/control.sock", d.Fd())})
}

func closeAll(files []*os.File) {
	for _, f := range files {
		_ = f.Close()
	}
}
