// Package machines runs several machines on this one, each with a real containerd and kubelet.
//
// A machine has its own network, mount, PID, UTS, IPC and cgroup namespaces. Its disks are /etc, /usr,
// /var/lib, /var/log, /opt, /root and /tmp; the rest of the real root is read-only to it.
// It takes root, cgroup v1, and a temporary directory that can hold an overlay's upper layer.
package machines

import (
	"bytes"
	"embed"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/etcdpivot/etcdpivot/test/internal/programs"
	"github.com/etcdpivot/etcdpivot/test/internal/slots"
)

//go:embed guest
var guest embed.FS

// busyThreads is about what a machine has: etcd, its agent, the gateway, the kubelet and containerd.
const busyThreads = 5

// Host names a machine and gives its address, in a /24.
type Host struct {
	Name    string
	Address netip.Addr
	// Aliases are further names that every machine resolves to the address.
	Aliases []string
	// Systemd makes a real systemd the machine's init. It then has no containerd or kubelet.
	Systemd bool
}

// Site is a set of machines on one private bridge, with no route out.
type Site struct {
	t        testing.TB
	dir      string
	cgroups  cgroups
	bridge   *bridge
	machines []*Machine
	pause    string
}

// New boots the machines, with containerd running and the kubelet stopped. All goes when the test ends.
func New(t testing.TB, hosts ...Host) *Site {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Fatal("machines need root")
	}
	for _, tool := range []string{"containerd", "ctr", "runc", "tini", "nsenter", "unshare", "flock", "setsid", "ldd"} {
		if _, err := exec.LookPath(tool); err != nil {
			t.Fatalf("%v; install Debian's containerd, runc, tini and util-linux", err)
		}
	}
	slots.Take(t, slots.Machines)
	s := &Site{t: t}
	var err error
	s.dir, err = os.MkdirTemp("", "machines-")
	s.must(err)
	s.must(s.startSweeper())
	// A cgroup counts as one thread, so on a busy computer all the machines together would starve.
	s.must(s.cgroups.weigh(busyThreads * len(hosts)))
	s.must(s.furnish(hosts))
	s.bridge, err = newBridge()
	s.must(err)
	t.Cleanup(s.bridge.close)
	sandbox := s.Image(SandboxImage, s.pause, "pause")

	for _, host := range hosts {
		m := &Machine{Host: host, site: s, cgroups: s.cgroups.child(host.Name)}
		m.network, err = s.bridge.attach(host.Address)
		s.must(err)
		s.machines = append(s.machines, m)
		t.Cleanup(m.finish)
		m.Boot()
		if !m.Systemd {
			m.Import(sandbox)
		}
	}
	return s
}

// Machine returns the machine of that name.
func (s *Site) Machine(name string) *Machine {
	s.t.Helper()
	for _, m := range s.machines {
		if m.Name == name {
			return m
		}
	}
	s.t.Fatalf("there is no machine %q", name)
	return nil
}

// Provide puts a program on every machine's PATH.
func (s *Site) Provide(program string) {
	s.t.Helper()
	s.must(linkOrCopy(program, s.path("programs", filepath.Base(program))))
}

// Kube finds a Kubernetes program in $KUBE_BIN_DIR, or else on PATH.
func Kube(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(filepath.Join(os.Getenv("KUBE_BIN_DIR"), name))
	if err != nil {
		path, err = exec.LookPath(name)
	}
	if err == nil {
		path, err = filepath.Abs(path)
	}
	if err != nil {
		t.Fatalf("%v; set KUBE_BIN_DIR to a directory that holds it", err)
	}
	return path
}

func (s *Site) path(elem ...string) string {
	return filepath.Join(append([]string{s.dir}, elem...)...)
}

func (s *Site) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// startSweeper leaves the clearing up to a process of its own, since a test that times out runs no cleanup.
func (s *Site) startSweeper() error {
	own, cgroupErr := ownCgroups()
	s.cgroups = own.child(filepath.Base(s.dir))
	script, err := guest.ReadFile("guest/sweep")
	if err != nil {
		return err
	}
	var out bytes.Buffer
	cmd := exec.Command("sh", append([]string{"-c", string(script), "sweep", s.dir}, s.cgroups.dirs()...)...)
	// Its own group keeps the terminal's interrupt away from it.
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = &out, &out, &syscall.SysProcAttr{Setpgid: true}
	hold, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return errors.Join(err, os.Remove(s.dir))
	}
	s.t.Cleanup(func() {
		if err := errors.Join(hold.Close(), cmd.Wait()); err != nil {
			s.t.Errorf("clearing up %s: %v\n%s", s.dir, err, &out)
		}
	})
	if cgroupErr != nil {
		return cgroupErr
	}
	return s.cgroups.create()
}

// furnish writes what all machines share, and see at /run/site.
func (s *Site) furnish(hosts []Host) error {
	names := "127.0.0.1 localhost\n"
	for _, h := range hosts {
		names += fmt.Sprintln(h.Address, h.Name, strings.Join(h.Aliases, " "))
	}
	err := errors.Join(
		os.CopyFS(s.dir, guest),
		os.Mkdir(s.path("programs"), 0o755),
		os.Mkdir(s.path("images"), 0o755),
		os.Mkdir(s.path("ssh"), 0o755),
		os.WriteFile(s.path("hosts"), []byte(names), 0o644),
		os.WriteFile(s.path("cgroup-mounts"), []byte(s.cgroups.mountTable()), 0o644),
	)
	for _, script := range []string{"boot", "enter", "kubelet", "scp", "ssh", "systemctl", "systemd"} {
		err = errors.Join(err, os.Chmod(s.path("guest", script), 0o755))
	}
	if err != nil {
		return err
	}
	for _, program := range []string{s.path("guest", "scp"), s.path("guest", "ssh"), s.path("guest", "systemctl"), Kube(s.t, "kubelet"), Kube(s.t, "kubeadm"), Kube(s.t, "kubectl")} {
		s.Provide(program)
	}
	s.pause, err = programs.Helper("machines/pause")
	return err
}

func linkOrCopy(from, to string) error {
	from, err := filepath.EvalSymlinks(from)
	if err != nil {
		return err
	}
	if os.Link(from, to) == nil {
		return nil
	}
	if _, err := os.Lstat(to); err == nil {
		// Writing to it could change the file that it is a link to.
		return fmt.Errorf("the machines already have a program %s", filepath.Base(to))
	}
	data, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return os.WriteFile(to, data, 0o755)
}
