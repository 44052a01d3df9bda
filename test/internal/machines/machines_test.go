//go:build heavy

package machines

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

const waitingPod = `{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "waits"},
"spec": {"hostNetwork": true, "containers": [{"name": "waits", "image": "localhost/waits:1"}]}}`

// realState is what a machine would change here, were it not contained.
func realState(t *testing.T) (state string) {
	for _, key := range []string{"vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic", "kernel/panic_on_oops", "kernel/keys/root_maxkeys", "kernel/keys/root_maxbytes", "kernel/hostname", "net/ipv4/ip_forward"} {
		value, err := os.ReadFile("/proc/sys/" + key)
		if err != nil {
			t.Fatal(err)
		}
		state += key + " " + string(value)
	}
	for _, path := range []string{"/etc/kubernetes/manifests/waits.json", "/var/lib/kubelet", "/var/log/pods", "/run/machine", "/opt/containerd", "/usr/libexec/kubernetes"} {
		_, err := os.Lstat(path)
		state += fmt.Sprintln(path, err)
	}
	return state
}

func TestAMachineKeepsItsDisksAndLeavesNothingBehind(t *testing.T) {
	before := realState(t)
	var site *Site
	var pid int
	t.Run("life", func(t *testing.T) {
		site = New(t, Host{Name: "one", Address: netip.MustParseAddr("10.0.0.1")})
		m := site.Machine("one")
		m.Import(site.Image("localhost/waits:1", site.Pause(), "waits"))
		m.WriteFile("/etc/kubernetes/manifests/waits.json", []byte(waitingPod))
		m.WriteFile("/run/volatile", nil)
		m.EnableKubelet()
		if n := m.AwaitReady("waits").Restarts(); n != 0 {
			t.Errorf("%d restarts at first", n)
		}
		m.Reboot()
		pid = m.init.Pid
		if n := m.AwaitReady("waits").Restarts(); n != 1 {
			t.Errorf("%d restarts after one reboot", n)
		}
		if _, err := m.Try("ls", "/run/volatile"); err == nil {
			t.Error("/run outlived the reboot")
		}
		if _, err := m.Try("test", "-w", "/var"); err == nil {
			t.Error("the real /var is writable")
		}
		if routes := m.Run("cat", "/proc/net/route"); strings.Count(routes, "\n") != 2 {
			t.Errorf("want a heading and the bridge's route, got:\n%s", routes)
		}
		if during := realState(t); during != before {
			t.Errorf("the real machine changed from\n%sto\n%s", before, during)
		}
	})
	if t.Failed() {
		return
	}
	if err := syscall.Kill(pid, 0); !errors.Is(err, syscall.ESRCH) {
		t.Errorf("init is still there: %v", err)
	}
	for _, dir := range append(site.cgroups.dirs(), site.dir) {
		if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s is still there: %v", dir, err)
		}
	}
	if mounts, err := os.ReadFile("/proc/self/mountinfo"); err != nil || strings.Contains(string(mounts), filepath.Base(site.dir)) {
		t.Errorf("a mount is left (%v):\n%s", err, mounts)
	}
}
