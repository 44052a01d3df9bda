//go:build heavy

package machines

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"testing"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/test/internal/kubelet"
	"github.com/etcdpivot/etcdpivot/test/internal/machines"
)

var guideOfMachines = []string{"Make a token", "Replace a machine", "Uninstall", "Reboot a machine", "Wait for the lock at every shutdown"}

func laterHosts(n int) (hosts []machines.Host) {
	for i := range n {
		hosts = append(hosts, machines.Host{Name: fmt.Sprint("ip-10-0-0-", 21+i), Address: netip.AddrFrom4([4]byte{10, 0, 0, byte(21 + i)})})
	}
	return hosts
}

// firstBoot does what cloud-init would with the user data. A machine with a kubelet has no systemd, so there it runs the unit's commands itself.
func firstBoot(t *testing.T, m *machines.Machine, userData []byte) (finish func()) {
	t.Helper()
	var config struct {
		Files    []struct{ Path, Permissions, Content string } `json:"write_files"`
		Commands [][]string                                    `json:"runcmd"`
	}
	if err := yaml.UnmarshalStrict(userData, &config); err != nil {
		t.Fatal(err)
	}
	m.Run("cp", "/usr/local/sbin/etcdpivot", "/usr/local/bin/etcdpivot")
	script := ""
	for _, file := range config.Files {
		m.WriteFile(file.Path, []byte(file.Content))
		m.Run("chmod", file.Permissions, file.Path)
		for _, command := range regexp.MustCompile(`(?m)^ExecStart(?:Post)?=(.*)`).FindAllStringSubmatch(file.Content, -1) {
			script += command[1] + "\n"
		}
	}
	if m.Systemd {
		for _, command := range config.Commands {
			m.Run(command[0], command[1:]...)
		}
		script = "while test -e /etc/etcdpivot.token; do sleep 0.1; done"
	} else {
		m.EnableKubelet()
		m.Run("sh", "-ec", "etcdpivot image save --out etcdpivot.tar; ctr -n k8s.io images import etcdpivot.tar")
	}
	p := kubelet.Start(t, m, "sh", "-ec", script)
	return func() { p.Succeeds(t) }
}

// installFromUserData boots the nodes before the bootstrap host, and destroys that host afterwards.
func installFromUserData(t *testing.T, site *machines.Site, nodes []*machines.Machine) {
	t.Helper()
	installer, boot := site.Machine(kubelet.InstallerHost.Name), site.Machine(kubelet.BootstrapHost.Name)
	var joins []func()
	for _, m := range nodes {
		joins = append(joins, firstBoot(t, m, installer.ReadFile("/root/user-data")))
	}
	installer.Run("scp", "-r", "prod/hosts/etcd-bootstrap", "etcd-bootstrap:bundle")
	bootstrapped := kubelet.Start(t, boot, "etcdpivot", "bootstrap", "--assets", "bundle")
	for _, joined := range joins {
		joined()
	}
	installer.Run("etcdpivot", "wait", "--assets", "prod/admin", "--for", "Complete")
	bootstrapped.Succeeds(t)
	boot.PowerOff()
	kubelet.AwaitHealthy(t, nodes[0])
}

func TestMachinesAreInstalledReplacedAndRebootedUnderLoad(t *testing.T) {
	t.Parallel()
	site, old := kubelet.NewSite(t, slices.Concat(kubelet.NodeHosts, laterHosts(3), []machines.Host{kubelet.InstallerHost, kubelet.BootstrapHost})...)
	site.Provide(machines.Kube(t, "kube-apiserver"))
	installer, guide := site.Machine(kubelet.InstallerHost.Name), kubelet.ReadGuide(t, site, "machines.md")
	guide.HasSections(guideOfMachines...)
	guide.Follow("Make a token")
	installFromUserData(t, site, old)
	installer.Run("sh", "-ec", "etcdpivot token create --assets prod/admin --format cloud-init --out user-data; rm -r prod")
	var fresh []*machines.Machine
	for _, host := range laterHosts(3) {
		fresh = append(fresh, site.Machine(host.Name))
	}

	// Each kube-apiserver has made its own serving certificate.
	token := rand.Text()
	balancer := kubelet.Balance(t, &rest.Config{Host: "https://kube-api:6443", BearerToken: token, TLSClientConfig: rest.TLSClientConfig{Insecure: true}}, slices.Concat(old, fresh))
	servers := map[*machines.Machine]*kubelet.Process{}
	serve := func(m *machines.Machine) {
		m.AwaitReady(kubelet.GatewayPod)
		servers[m] = kubelet.RunAPIServer(t, m, token, "--shutdown-delay-duration=3s", "--shutdown-watch-termination-grace-period=2s")
		balancer.AwaitReady(t, m)
	}
	stopServing := func(m *machines.Machine) {
		m.Run("sh", "-c", "kill $(cat /run/kube-apiserver.pid)")
		servers[m].Succeeds(t)
	}
	for _, m := range old {
		serve(m)
	}
	watched := balancer.Watch(t)
	underLoad := func(nodes []*machines.Machine, act func()) {
		var loads []*kubelet.Load
		for _, preferred := range nodes {
			loads = append(loads, balancer.Client(t, preferred).StartLoad(t))
		}
		act()
		for _, l := range loads {
			l.Stop(t)
			watched.WantAll(t, l.Acked)
		}
	}

	underLoad(old, func() {
		for i, m := range old {
			firstBoot(t, fresh[i], installer.ReadFile("/root/user-data"))()
			serve(fresh[i])
			stopServing(m)
			if guide.RunOn(m, "Replace a machine"); i == 0 {
				guide.RunOn(m, "Uninstall")
				kubelet.Exits(t, m, 0, "test ! -e /etc/etcdpivot && ! ls -A "+kubelet.ManifestDir+" | grep etcdpivot && ! find /var/lib/etcdpivot -name db -o -name '*.wal' | grep .")
			}
			m.PowerOff()
		}
	})
	underLoad(fresh, func() {
		loop := guide.Section("Reboot a machine")[0]
		loop.Script = fmt.Sprintf("NODES='%s %s %s' PATCH_COMMAND='touch patched'\n%s", fresh[0].Name, fresh[1].Name, fresh[2].Name, loop.Script)
		patching := kubelet.Start(t, installer, "bash", loop.Shell()...)
		site.ServeSSH(patching.Done, func(m *machines.Machine, command string) (string, error) {
			if command != "systemctl reboot" {
				return m.Try("sh", "-c", command)
			}
			// A shutdown lets kube-apiserver finish. etcdpivot gets no such favour here.
			stopServing(m)
			m.Reboot()
			serve(m)
			return "", nil
		})
		patching.Succeeds(t)
	})
	t.Log("The root is replaced, in the way that needs no admin bundle, and each kube-apiserver restarts only afterwards.")
	underLoad(fresh, func() {
		const rotate = "etcdpivot certs rotate --root --out new-admin"
		fresh[1].Run("etcdpivot", "certs", "consent", strings.TrimSpace(fresh[0].Run("sh", "-c", rotate+" 2>&1 | grep -oE '[0-9a-f]{64}' | tail -n 1")))
		fresh[0].Run("sh", "-ec", rotate+"; etcdpivot wait --for condition=UpToDate")
		for _, m := range fresh {
			stopServing(m)
			serve(m)
		}
		fresh[0].Run("etcdpivot", "certs", "rotate", "--root", "--finish", "--assets", "new-admin")
	})
	for _, m := range fresh {
		m.Run("sh", "-ec", "test -e patched; test ! -e /etc/etcdpivot.token; etcdpivot wait --for condition=UpToDate; etcdpivot status --check")
		kubelet.AwaitPods(t, m, 1)
	}
}

func TestMachinesWithSystemdShutDownOneAtATime(t *testing.T) {
	t.Parallel()
	hosts := slices.Concat(kubelet.NodeHosts, laterHosts(1), []machines.Host{kubelet.InstallerHost, kubelet.BootstrapHost})
	for i := range hosts {
		hosts[i].Systemd = true
	}
	site, nodes := kubelet.NewSite(t, hosts...)
	installer, guide := site.Machine(kubelet.InstallerHost.Name), kubelet.ReadGuide(t, site, "machines.md")
	making := guide.Section("Make a token")[0]
	making.Script = strings.Replace(making.Script, "replicas: 3\n", "replicas: 3\nruntime: Systemd\nmachineNetworks: [10.0.0.0/24]\n", 1)
	guide.Run(making)
	installFromUserData(t, site, nodes)
	var written kubelet.Ledger
	written.Write(t, nodes[0])
	for _, m := range nodes {
		guide.RunOn(m, "Wait for the lock at every shutdown")
		kubelet.Exits(t, m, 0, "until systemctl show -p SubState etcdpivot-cordon | grep exited; do sleep 0.1; done")
	}

	load := kubelet.NewAPIServer(t, site, nodes[0]).StartLoad(t)
	waiting := slices.Clone(nodes[1:])
	for _, m := range waiting {
		m.Run("systemctl", "start", "--no-block", "shutdown.target")
	}
	isDown := func(m *machines.Machine) bool {
		state, _ := m.Try("systemctl", "is-active", kubelet.NodePod)
		return state == "inactive\n"
	}
	for len(waiting) > 0 {
		machines.Eventually(t, "a node has shut down", func() error {
			if !slices.ContainsFunc(waiting, isDown) {
				return errors.New("none has")
			}
			return nil
		})
		down := waiting[slices.IndexFunc(waiting, isDown)]
		down.PowerOff()
		waiting = slices.DeleteFunc(waiting, func(m *machines.Machine) bool { return m == down })
		if load.AwaitWrites(t); slices.ContainsFunc(waiting, isDown) {
			t.Fatalf("%s is off, and the other node has shut down too", down.Name)
		}
		down.Boot()
	}
	nodes[0].Run("etcdpivot", "wait", "--for", "condition=NodesServing")

	installer.Run("etcdpivot", "token", "create", "--assets", "prod/admin", "--format", "cloud-init", "--out", "user-data")
	fresh, old := site.Machine(laterHosts(1)[0].Name), nodes[2]
	firstBoot(t, fresh, installer.ReadFile("/root/user-data"))()
	kubelet.Exits(t, old, 3, "etcdpivot uninstall", "etcdpivot leave")
	guide.RunOn(old, "Replace a machine")
	guide.RunOn(old, "Uninstall")
	kubelet.Exits(t, old, 0, "test ! -e /etc/etcdpivot && ! systemctl is-active etcdpivot etcdpivot-gateway && ! find /etc/systemd/system | grep -E 'etcdpivot(-gateway)?.service'")
	load.Stop(t)
	written.Verify(t, []*machines.Machine{nodes[0], nodes[1], fresh})
	if status, err := kubelet.StatusOn(fresh); err != nil || status.Unhealthy() != "" || !status.Is(api.ConditionUpToDate) {
		t.Errorf("the status is %+v (%v)", status, err)
	}
}
