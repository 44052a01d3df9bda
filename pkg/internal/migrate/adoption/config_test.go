package adoption

import (
	"crypto/x509"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/internal/migrate/members"
	"github.com/etcdpivot/etcdpivot/pkg/internal/migrate/service"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// stockOf returns three healthy members that all have these flags.
func stockOf(flags string) *Stock {
	s := &Stock{Programs: map[string]state.Program{}}
	for i := range 3 {
		name, address := fmt.Sprint("cp-", i+1), netip.AddrFrom4([4]byte{10, 0, 0, byte(i + 1)})
		m := members.Member{Member: state.Member{Name: name, Address: address}, Version: "3.6.11", Certificate: &x509.Certificate{DNSNames: []string{name, "Etcd.Example.com"}}}
		m.PeerURLs, m.ClientURLs = []string{"https://" + address.String() + ":2380"}, []string{"https://" + address.String() + ":2379"}
		args := strings.Fields("etcd --listen-client-urls=" + m.ClientURLs[0] + " " + flags)
		s.Members, s.Programs[name] = append(s.Members, m), state.Program{Flags: service.ReadFlags(args, nil, os.ReadFile)}
	}
	return s
}

func TestSettingsCarryOver(t *testing.T) {
	for flags, want := range map[string]string{
		"":                        "extraNames: - etcd.example.com",
		"--election-timeout=1500": "timing: Standard",
		"--election-timeout=2000": "timing: Slow",
		"--data-dir=/mnt/a/etcd/": "dataDir: /mnt/a/etcdpivot",

		"--auto-compaction-retention=8":                                 "retention: 8h",
		"--auto-compaction-retention=8 --auto-compaction-mode=revision": "revisions: 8",
		"--listen-metrics-urls=http://0.0.0.0:9000":                     "expose: true",
		"--listen-client-http-urls=https://localhost:2382":              "agent: 2383",
		"--cert-file=/etc/kubernetes/pki/etcd/server.crt":               "runtime: StaticPod",
	} {
		cfg, err := stockOf(flags).Config("prod")
		if err != nil {
			t.Fatalf("%s: %v", flags, err)
		}
		if text, _ := cfg.YAML(); !strings.Contains(strings.Join(strings.Fields(string(text)), " "), want) {
			t.Errorf("%q should give %q, and gives\n%s", flags, want, text)
		}
	}
}

func TestClustersThatCannotBeAdopted(t *testing.T) {
	for want, spoil := range map[string]func(*Stock){
		"<nil>":            func(*Stock) {},
		"has 2 members":    func(s *Stock) { s.Members = s.Members[:2] },
		"is not healthy":   func(s *Stock) { s.Members[1].Problem = "connection refused" },
		"runs etcd 3.6.4":  func(s *Stock) { s.Members[1].Version = "3.6.4" },
		"a newer":          func(s *Stock) { s.Members[1].Version = "3.8.0" },
		"downgrade cancel": func(s *Stock) { s.Members[1].Downgrading = true },
		"2 peer URLs":      func(s *Stock) { s.Members[1].PeerURLs = append(s.Members[1].PeerURLs, "https://10.1.0.2:2380") },
		"different ports":  func(s *Stock) { s.Members[1].ClientURLs[0] = "https://10.0.0.2:12379" },
		"does not use TLS": func(s *Stock) { s.Members[1].PeerURLs[0] = "http://10.0.0.2:2380" },
	} {
		s := stockOf("")
		spoil(s)
		if got := fmt.Sprint(s.check()); !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
