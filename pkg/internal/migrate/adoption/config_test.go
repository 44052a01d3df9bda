package adoption

import (
	"crypto/x509"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/etcdconfig"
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
		"--max-request-bytes=4194304 --max-txn-ops=1024":                "maxRequestSize: 4Mi maxTxnOps: 1024",
		"--feature-gates=InitialCorruptCheck=false":                     "atStart: false",
		"--log-level=debug --log-format=json":                           "log: format: JSON level: Debug",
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

func TestFlagsComeBackAsTheyWereOrAreListedAsDropped(t *testing.T) {
	const kubeadms = "--snapshot-count=10000 --feature-gates=InitialCorruptCheck=true --watch-progress-notify-interval=5s"
	const tuned = "--max-request-bytes=4194304 --max-txn-ops=1024 --max-concurrent-streams=500 --snapshot-count=5000 --watch-progress-notify-interval=30s " +
		"--corrupt-check-time=4h0m0s --feature-gates=InitialCorruptCheck=true,CompactHashCheck=false --tls-min-version=TLS1.3"
	const unfit = "--enable-pprof=true --feature-gates=LeaseCheckpoint=true --max-request-bytes=33554432 --max-txn-ops=many"
	for _, c := range []struct{ given, back, dropped string }{{kubeadms, "", ""}, {tuned, tuned, ""}, {unfit, "", unfit}} {
		s := stockOf(c.given)
		cfg, err := s.Config("prod")
		if err != nil {
			t.Fatal(err)
		}
		var back []string
		for _, f := range etcdconfig.Flags(cfg) {
			back = append(back, "--"+f.Name+"="+f.Value)
		}
		if got, dropped := strings.Join(back, " "), strings.Join(s.Dropped(cfg), " "); got != c.back || dropped != c.dropped {
			t.Errorf("%s\ncomes back as %q, and drops %q", c.given, got, dropped)
		}
	}
}

func TestWhatWasAddedToTheManifestCarriesOver(t *testing.T) {
	s, manifest := stockOf(""), filepath.Join(t.TempDir(), "etcd.yaml")
	err := os.WriteFile(manifest, []byte(`{apiVersion: v1, kind: Pod,
metadata: {labels: {component: etcd, tier: control-plane, team: core}, annotations: {kubeadm.kubernetes.io/etcd.advertise-client-urls: x, note: a=b}},
spec: {containers: [{name: etcd, resources: {requests: {cpu: 100m, memory: 100Mi}, limits: {memory: 8Gi}}}]}}`), 0o600)
	if err != nil {
		t.Fatal(err)
	}
	s.Local, s.Programs["cp-1"] = "cp-1", state.Program{Manifest: manifest, Flags: s.Programs["cp-1"].Flags}
	cfg, err := s.Config("prod")
	want := api.Pod{Resources: api.Resources{Limits: api.ResourceList{Memory: "8Gi"}}, Labels: []string{"team=core"}, Annotations: []string{"note=a=b"}}
	if err != nil || !reflect.DeepEqual(cfg.Pods.Node, want) {
		t.Errorf("got %+v, %v", cfg, err)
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
