package hostaddr_test

import (
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/hostaddr"
)

// inOwnNetwork runs the test again in a new network namespace, and reports whether this process is that run.
func inOwnNetwork(t *testing.T) bool {
	const marker = "HOSTADDR_TEST_OWN_NETWORK"
	if os.Getenv(marker) != "" {
		return true
	}
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^"+t.Name()+"$", "-test.timeout=1m")
	cmd.Env = append(os.Environ(), marker+"=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("in a network namespace: %v\n%s", err, out)
	}
	return false
}

func TestTheKernelsFlagsDecideWhichAddressIsChosen(t *testing.T) {
	if !inOwnNetwork(t) {
		return
	}
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	link := func(name string) netlink.Link {
		found, err := netlink.LinkByName(name)
		must(err)
		return found
	}
	add := func(to, prefix string, flags, preferred int) {
		addr, err := netlink.ParseAddr(prefix)
		must(err)
		addr.Flags, addr.PreferedLft, addr.ValidLft = flags, preferred, 3600
		must(netlink.AddrAdd(link(to), addr))
	}
	// Duplicate address detection never ends on a link that is down, so its addresses stay tentative.
	must(netlink.LinkAdd(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "live"}, PeerName: "peer"}))
	must(netlink.LinkAdd(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "unplugged"}, PeerName: "socket"}))
	must(os.WriteFile("/proc/sys/net/ipv6/conf/live/use_tempaddr", []byte("2"), 0))
	must(os.WriteFile("/proc/sys/net/ipv6/conf/live/accept_dad", []byte("0"), 0))
	must(netlink.LinkSetUp(link("live")))
	must(netlink.LinkSetUp(link("peer")))

	// Every other address is lower than the stable one, and so would win.
	const stable, deprecated, tentative = "fd00::ffff:ffff:ffff:ffff", "fd00::1", "fd00::2"
	add("live", stable+"/64", unix.IFA_F_MANAGETEMPADDR|unix.IFA_F_NODAD, 3600)
	add("live", deprecated+"/64", unix.IFA_F_NODAD, 0)
	add("unplugged", tentative+"/64", 0, 3600)
	// The flag of a secondary IPv4 address has the same value as that of a temporary IPv6 one.
	add("live", "10.0.0.9/24", 0, 3600)
	add("live", "10.0.0.2/24", 0, 3600)

	var temporary string
	for ; temporary == ""; time.Sleep(time.Millisecond) {
		addrs, _ := netlink.AddrList(link("live"), netlink.FAMILY_V6)
		for _, addr := range addrs {
			if addr.Flags&(unix.IFA_F_TEMPORARY|unix.IFA_F_TENTATIVE) == unix.IFA_F_TEMPORARY {
				temporary = addr.IP.String()
			}
		}
	}
	local, err := hostaddr.Read()
	must(err)

	const v6 = "nodes: [{name: me}]\nmachineNetworks: ['fd00::/64']\n"
	const noStable = v6 + "excludeAddresses: ['" + stable + "']"
	for _, tc := range []struct{ name, config, recorded, want string }{
		{"first choice", v6, "", stable},
		{"a recorded temporary one gives way", v6, temporary, stable},
		{"a recorded temporary one is better than none", noStable, temporary, temporary},
		{"a recorded deprecated one is kept", v6, deprecated, deprecated},
		{"a recorded tentative one is waited for", v6, tentative, "is still tentative"},
		{"no stable one", noStable, "", deprecated + " (deprecated)"},
		{"a configured deprecated one", "nodes: [{name: me, address: '" + deprecated + "'}]", "", deprecated},
		{"a configured tentative one", "nodes: [{name: me, address: '" + tentative + "'}]", "", "is still tentative"},
		{"the old one until the configured one is ready", "nodes: [{name: me, address: '" + tentative + "'}]", stable, stable},
		{"secondary IPv4", "nodes: [{name: me}]\nmachineNetworks: [10.0.0.0/24]", "", "10.0.0.2"},
	} {
		recorded, _ := netip.ParseAddr(tc.recorded)
		got, err := local.Choose(config(t, tc.config), "me", recorded)
		wantsError := strings.Contains(tc.want, " ")
		if got.String() != tc.want && (!wantsError || err == nil || !strings.Contains(err.Error(), tc.want)) {
			t.Errorf("%s: got %s, %v; want %s", tc.name, got, err, tc.want)
		}
	}
}
