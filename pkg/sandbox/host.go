package sandbox

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/netlab"
)

// Host is one machine of the sandbox. All hosts share the file system.
type Host struct {
	Name string
	s    *Sandbox
}

// Address is the first of the host's addresses.
func (h *Host) Address() netip.Addr {
	h.s.mu.Lock()
	defer h.s.mu.Unlock()
	for _, p := range h.s.state.Hosts {
		if p.Name == h.Name {
			return p.Address
		}
	}
	return netip.Addr{}
}

// SetAddresses replaces the host's addresses, in that order.
func (h *Host) SetAddresses(addresses ...netip.Prefix) error {
	if err := h.s.lab.SetAddresses(h.Name, addresses); err != nil {
		return err
	}
	h.s.mu.Lock()
	defer h.s.mu.Unlock()
	others := slices.DeleteFunc(h.s.state.Hosts, func(p placement) bool { return p.Name == h.Name })
	h.s.state.Hosts = append(others, placement{h.Name, addresses[0].Addr()})
	return h.s.stateFile().Write(h.s.state)
}

// Assets is the host's bundle.
func (h *Host) Assets() string {
	switch {
	case h.Name != ClientHost:
		return string(h.s.out().Host(h.Name))
	case h.s.state.ClientAs != "":
		return string(h.s.out().Host(h.s.state.ClientAs))
	}
	return h.s.Path(ClientHost)
}

// DataDir is its member's data directory.
func (h *Host) DataDir() string { return h.s.Path("data", h.Name) }

// Command is the host's own etcdpivot command: bootstrap, node, or on the client host gateway.
// Change it and pass it to Spawn for anything that Start cannot express.
func (h *Host) Command(flags ...string) Command {
	args := []string{"node", "--data-dir", h.DataDir()}
	switch h.Name {
	case api.BootstrapName:
		args[0] = "bootstrap"
	case ClientHost:
		args = []string{"gateway"}
	}
	return Command{Name: h.Name, Args: slices.Concat([]string{h.s.state.Programs.Etcdpivot}, args, []string{"--assets", h.Assets()}, flags)}
}

// Start runs the host's own command, with any further flags.
func (h *Host) Start(flags ...string) error {
	_, err := h.Spawn(h.Command(flags...))
	return err
}

func (h *Host) startOnce() error {
	if pid, _, err := h.s.lab.Find(h.Name); err != nil || pid != 0 {
		return err
	}
	return h.Start()
}

// Process is the latest run of the host's own command.
func (h *Host) Process() (*Process, error) { return h.s.Process(h.Name) }

// Kill ends the host's command and its member as a power cut would.
func (h *Host) Kill() error {
	p, err := h.Process()
	if err != nil {
		return err
	}
	return p.Kill()
}

// Stop sends SIGTERM to the host's command, and returns its exit code.
func (h *Host) Stop(ctx context.Context) (int, error) {
	p, err := h.Process()
	if err == nil {
		err = p.Signal(syscall.SIGTERM)
	}
	if err != nil {
		return 0, err
	}
	return p.Wait(ctx)
}

// KillMember ends only the member's process, as a crash of etcd would. Its agent starts it again.
func (h *Host) KillMember(ctx context.Context) error {
	agent, err := h.Process()
	if err != nil {
		return err
	}
	return h.Run(ctx, Command{Args: []string{"sh", "-c", fmt.Sprintf("for child in $(cat /proc/%d/task/*/children); do kill -9 $child && killed=yes; done; [ $killed ]", agent.PID)}}).Err()
}

// Freeze suspends the host's command and its member, with their connections open, until Heal.
// It returns once both have stopped.
func (h *Host) Freeze() error {
	p, err := h.Process()
	if err != nil {
		return err
	}
	return h.s.lab.Signal(p.PID, syscall.SIGSTOP, true)
}

// Partition silently drops all packets to and from the host, until Heal.
func (h *Host) Partition() error { return h.s.lab.Plug(h.Name, false) }

// BlockInbound has a firewall on the host drop connections to one of its ports, until Heal.
func (h *Host) BlockInbound(port uint16) error {
	return h.s.lab.Block(h.Name, netlab.Block{Port: port})
}

// BlockOutbound does the same for the host's connections to that port of any other.
func (h *Host) BlockOutbound(port uint16) error {
	return h.s.lab.Block(h.Name, netlab.Block{Port: port, Outbound: true})
}

// Heal ends a freeze, a partition and every block.
func (h *Host) Heal() error {
	pid, _, err := h.s.lab.Find(h.Name)
	if err != nil {
		return err
	}
	return errors.Join(h.s.lab.Plug(h.Name, true), h.s.lab.Signal(pid, syscall.SIGCONT, true))
}

// Dial connects from the host to an IP address and port. It can be used as an http.Transport's DialContext.
func (h *Host) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	to, err := netip.ParseAddrPort(address)
	if err != nil || network != "tcp" {
		return nil, fmt.Errorf("cannot dial %s %q from the sandbox; give tcp, an IP address and a port", network, address)
	}
	return h.s.lab.Dial(ctx, h.Name, to)
}
