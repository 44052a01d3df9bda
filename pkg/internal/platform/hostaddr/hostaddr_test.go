package hostaddr_test

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/hostaddr"
)

func config(t *testing.T, text string) *api.Cluster {
	t.Helper()
	cfg, err := api.Read(strings.NewReader("apiVersion: "+api.APIVersion+"\nkind: Cluster\nname: prod\n"+text), "cluster.yaml", api.ForRunning)
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func TestAMissingAddressNamesItsCauses(t *testing.T) {
	for _, text := range []string{"nodes: [{name: me, address: 203.0.113.7}]", "nodes: [{name: me}]\nmachineNetworks: [203.0.113.0/24]"} {
		_, err := hostaddr.Local{}.Choose(config(t, text), "me", netip.Addr{})
		for _, want := range []string{"NAT", `see "New addresses" in docs/operate/recovery.md`} {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want it to say %s", err, want)
			}
		}
	}
}

func TestChoose(t *testing.T) {
	const (
		fixed = "nodes: [{name: me, address: 10.0.0.11}]\n"
		free  = "nodes: [{name: me}]\n"
		v4    = free + "machineNetworks: [10.0.0.0/24]\n"
	)
	for _, tc := range []struct{ name, config, local, recorded, want string }{
		{"configured", fixed, "10.0.0.2/24 10.0.0.11/24", "10.0.0.2", "10.0.0.11"},
		{"old address until the new one is up", fixed, "10.0.0.2/24", "10.0.0.2", "10.0.0.2"},
		{"another machine", fixed, "127.0.0.1/8 10.0.0.2/24", "", "10.0.0.11, the address of me, is not among this machine's (10.0.0.2)"},
		{"any loopback address", "nodes: [{name: me, address: 127.0.0.9}]\npublish: {enabled: false}", "127.0.0.1/8", "", "127.0.0.9"},
		{"lowest", v4, "10.0.0.10/24 10.0.0.9/24 9.0.0.1/8", "", "10.0.0.9"},
		{"recorded is kept", v4, "10.0.0.10/24 10.0.0.9/24", "10.0.0.10", "10.0.0.10"},
		{"recorded is gone", v4, "10.0.0.9/24", "10.0.0.10", "10.0.0.9"},
		{"virtual IP", v4, "10.0.0.1/32 10.0.0.11/24", "", "10.0.0.11"},
		{"excluded", v4 + "excludeAddresses: [10.0.0.1, 10.0.0.4/30]", "10.0.0.1/24 10.0.0.5/24 10.0.0.11/24", "", "10.0.0.11"},
		{"another host's", v4 + "bootstrap: {address: 10.0.0.5}", "10.0.0.5/24 10.0.0.11/24", "", "10.0.0.11"},
		{"first network", free + "machineNetworks: [10.9.0.0/24, 10.1.0.0/24, 10.0.0.0/24]", "10.0.0.2/8 10.1.0.2/24", "", "10.1.0.2"},
		{"dual stack, IPv6 first", free + "machineNetworks: ['::/0', 10.0.0.0/24]", "10.0.0.2/24 ::1/8 fe80::2/10 fd00::2/64", "", "fd00::2"},
		{"dual stack, IPv4 given", free + "bootstrap: {address: 10.0.0.5}\nmachineNetworks: ['::/0', 10.0.0.0/24]", "10.0.0.2/24 fd00::2/64", "", "10.0.0.2"},
		{"only the other family is up", free + "machineNetworks: ['::/0', 10.0.0.0/24]", "10.0.0.2/24", "", "none of this machine's addresses (10.0.0.2)"},
		{"network down", v4, "127.0.0.1/8", "", "none of this machine's addresses (it has none)"},
	} {
		cfg := config(t, tc.config)
		var local hostaddr.Local
		for prefix := range strings.FieldsSeq(tc.local) {
			local = append(local, hostaddr.Address{Prefix: netip.MustParsePrefix(prefix)})
		}
		recorded, _ := netip.ParseAddr(tc.recorded)
		// A reboot may list the addresses in another order.
		for range 2 {
			got, err := local.Choose(cfg, "me", recorded)
			wantsError := strings.Contains(tc.want, " ")
			if got.String() != tc.want && (!wantsError || err == nil || !strings.HasPrefix(err.Error(), tc.want)) {
				t.Errorf("%s, from %v: got %s, %v; want %s", tc.name, local, got, err, tc.want)
			}
			slices.Reverse(local)
		}
	}
}

func TestReadKeepsPrefixLengths(t *testing.T) {
	if local, err := hostaddr.Read(); !slices.Contains(local, hostaddr.Address{Prefix: netip.MustParsePrefix("127.0.0.1/8")}) {
		t.Errorf("got %v, %v", local, err)
	}
}
