package machines

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/vishvananda/netns"
)

var environment = []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME=/root"}

// Machine is one machine of a site. Methods that return no error fail the test, so they belong on its goroutine.
type Machine struct {
	Host
	site    *Site
	cgroups cgroups
	network netns.NsHandle
	// init is nil while the machine is off.
	init *os.Process
	// ended is closed once init has been reaped.
	ended   chan struct{}
	kubelet bool
}

// Boot starts a machine that is off, on the disks that it had. An enabled kubelet starts too.
func (m *Machine) Boot() {
	s := m.site
	s.t.Helper()
	s.must(errors.Join(m.cgroups.create(), os.MkdirAll(m.disk("var/log"), 0o755)))
	s.must(m.startInit())
	Eventually(s.t, m.Name+" boots", func() error {
		select {
		case <-m.ended:
			s.t.Fatalf("%s ended while it booted", m.Name)
		default:
		}
		// Until then a command would see the real machine's files.
		if _, err := os.Stat(m.inRoot("/run/machine/up")); err != nil {
			return err
		}
		if m.Systemd {
			_, err := m.Try("systemctl", "is-active", "multi-user.target")
			return err
		}
		// ctr would wait for seconds on a socket that is not there.
		if _, err := os.Stat(m.inRoot("/run/containerd/containerd.sock")); err != nil {
			return err
		}
		_, err := m.Try("ctr", "version")
		return err
	})
	if m.kubelet {
		m.EnableKubelet()
	}
}

func (m *Machine) startInit() error {
	s := m.site
	log, err := os.OpenFile(m.disk("var/log/boot.log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer log.Close()
	// A cgroup namespace is rooted where its maker is, so it comes after entering.
	cmd := m.inCgroups(context.Background(), "unshare", "--cgroup", s.path("guest", "boot"), s.dir, m.Name, m.Address.String(), strconv.FormatBool(m.Systemd))
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWPID | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC,
		Setsid:     true, Pdeathsig: syscall.SIGKILL,
	}
	started, ended := make(chan error, 1), make(chan struct{})
	go func() {
		defer close(ended)
		// Pdeathsig comes when the starting thread ends, so that thread is kept for as long as init runs.
		err := inside(m.network, func() error {
			err := cmd.Start()
			if err == nil {
				started <- nil
				_ = cmd.Wait()
			}
			return err
		})
		started <- err
	}()
	if err := <-started; err != nil {
		return err
	}
	m.init, m.ended = cmd.Process, ended
	return nil
}

// EnableKubelet starts the kubelet, now and at every boot. It stands alone unless kubeadm has configured it.
func (m *Machine) EnableKubelet() {
	m.site.t.Helper()
	m.kubelet = true
	m.Run("systemctl", "start", "kubelet")
}

// PowerOff ends every process of the machine at once, with no shutdown. Its disks are kept.
func (m *Machine) PowerOff() {
	m.site.t.Helper()
	if m.init == nil {
		return
	}
	if err := m.init.Kill(); !errors.Is(err, os.ErrProcessDone) {
		m.site.must(err)
	}
	<-m.ended
	m.init = nil
	Eventually(m.site.t, m.Name+"'s cgroups go", m.cgroups.remove)
}

// Reboot is PowerOff, then Boot.
func (m *Machine) Reboot() {
	m.site.t.Helper()
	m.PowerOff()
	m.Boot()
}

func (m *Machine) finish() {
	m.PowerOff()
	if m.site.t.Failed() {
		m.showLogs()
	}
}

// Command prepares a command that runs as root in the machine's /root, and ends with the machine or with ctx.
func (m *Machine) Command(ctx context.Context, name string, args ...string) *exec.Cmd {
	if m.init == nil {
		return &exec.Cmd{Err: fmt.Errorf("%s is off", m.Name)}
	}
	enter := []string{"nsenter", "--target", strconv.Itoa(m.init.Pid), "--mount", "--net", "--pid", "--uts", "--ipc", "--cgroup", "env", "--chdir=/root", name}
	cmd := m.inCgroups(ctx, append(enter, args...)...)
	// nsenter passes no signal on to its child.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return cmd
}

func (m *Machine) inCgroups(ctx context.Context, command ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, m.site.path("guest", "enter"), append(append(m.cgroups.dirs(), "--"), command...)...)
	cmd.Env = environment
	return cmd
}

// Try runs a command, and returns its standard output. The error holds all that it printed.
func (m *Machine) Try(name string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	out, err := m.Command(ctx, name, args...).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("on %s, %s %q: %w\n%s%s", m.Name, name, args, err, out, exit.Stderr)
	}
	return string(out), err
}

// Run is Try for a command that must succeed.
func (m *Machine) Run(name string, args ...string) string {
	m.site.t.Helper()
	out, err := m.Try(name, args...)
	m.site.must(err)
	return out
}

// ReadFile reads a file as the running machine sees it.
func (m *Machine) ReadFile(path string) []byte {
	m.site.t.Helper()
	root := m.openRoot()
	defer root.Close()
	data, err := root.ReadFile("." + path)
	m.site.must(err)
	return data
}

// WriteFile writes a file on the running machine, and makes its directory.
func (m *Machine) WriteFile(path string, data []byte) {
	m.site.t.Helper()
	root := m.openRoot()
	defer root.Close()
	m.site.must(errors.Join(root.MkdirAll("."+filepath.Dir(path), 0o755), root.WriteFile("."+path, data, 0o644)))
}

// Has reports whether the machine has that file.
func (m *Machine) Has(path string) bool {
	_, err := m.Try("test", "-e", path)
	return err == nil
}

// openRoot refuses an absolute symbolic link, which would lead back to the real machine.
func (m *Machine) openRoot() *os.Root {
	m.site.t.Helper()
	if m.init == nil {
		m.site.t.Fatalf("%s is off", m.Name)
	}
	root, err := os.OpenRoot(m.inRoot("/"))
	m.site.must(err)
	return root
}

func (m *Machine) inRoot(path string) string { return fmt.Sprintf("/proc/%d/root%s", m.init.Pid, path) }

func (m *Machine) disk(path string) string { return m.site.path("disks", m.Name, path) }
