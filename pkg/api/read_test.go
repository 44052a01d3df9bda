package api_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net/netip"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

// minimal has eight lines, so what a test appends starts on line 9.
const minimal = `apiVersion: etcdpivot.io/v1alpha1
kind: Cluster
name: prod
bootstrap: {address: 10.0.0.5}
nodes:
  - {name: cp-1, address: 10.0.0.11}
  - {name: cp-2, address: 10.0.0.12}
  - {name: cp-3, address: 10.0.0.13}
`

const (
	sampleYAML = minimal + "storage: {dataDir: /mnt/données}\n"
	sampleJSON = `{
  "apiVersion": "etcdpivot.io/v1alpha1", "kind": "Cluster", "name": "prod",
  "bootstrap": {"address": "10.0.0.5"},
  "nodes": [
    {"name": "cp-1", "address": "10.0.0.11"},
    {"name": "cp-2", "address": "10.0.0.12"},
    {"name": "cp-3", "address": "10.0.0.13"}
  ],
  "storage": {"dataDir": "/mnt/données"}
}
`
	everything = `apiVersion: etcdpivot.io/v1alpha1
kind: Cluster
name: "1e3"
resourceVersion: 18446744073709551615
bootstrap: {address: "fd00::5", removal: Manual}
nodes:
  - {name: M1.Example.test, address: "[fd00::11]", storage: {dataDir: /ssd/a b, walDir: /nvme/wal}}
  - {name: "null", storage: {type: HostPath}}
  - {name: no}
machineNetworks: ["fd00::/64", 10.0.0.0/24]
excludeAddresses: ["fd00::100"]
join: [api.example.test, "fd00::11"]
runtime: Systemd
image: registry.example.test:5000/etcdpivot:1
gatewayImage: registry.example.test:5000/etcdpivot:0
paths: {assets: /a, manifests: /m, units: /u, binary: /opt/etcdpivot}
ports: {client: 1, peer: 2, metrics: 3, agent: 4, gateway: 65535}
metrics: {expose: true}
publish: {enabled: false, namespace: ns, name: etcd, kubeconfig: /etc/kubernetes/admin.conf}
storage: {quota: 1.5G}
`
)

var byValue = cmpopts.EquateComparable(netip.Addr{}, netip.Prefix{})

func read(text string) (*api.Cluster, error) {
	return api.Read(strings.NewReader(text), "c.yaml", api.ForInstall)
}

func mustRead(t *testing.T, text string) *api.Cluster {
	t.Helper()
	c, err := read(text)
	if err != nil {
		t.Fatalf("%v\nin:\n%s", err, text)
	}
	return c
}

func edit(text string, oldNew ...string) string { return strings.NewReplacer(oldNew...).Replace(text) }

func asUTF16(order binary.AppendByteOrder, text string) string {
	var out []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		out = order.AppendUint16(out, unit)
	}
	return string(out)
}

func TestEveryWayOfSavingReadsTheSame(t *testing.T) {
	want := &api.Cluster{
		APIVersion: "etcdpivot.io/v1alpha1", Kind: "Cluster", Name: "prod",
		Bootstrap: api.Bootstrap{Address: netip.MustParseAddr("10.0.0.5"), Removal: "Automatic"},
		Nodes: []api.Node{
			{Name: "cp-1", Address: netip.MustParseAddr("10.0.0.11")},
			{Name: "cp-2", Address: netip.MustParseAddr("10.0.0.12")},
			{Name: "cp-3", Address: netip.MustParseAddr("10.0.0.13")},
		},
		Runtime: "StaticPod", Image: api.DefaultImage(), GatewayImage: api.DefaultImage(), RolloutTimeout: api.Duration(5 * time.Minute),
		Paths:   api.Paths{Assets: "/etc/etcdpivot", Manifests: "/etc/kubernetes/manifests", Units: "/etc/systemd/system", Binary: "/usr/local/bin/etcdpivot"},
		Ports:   api.Ports{Client: 2379, Peer: 2380, Metrics: 2381, Agent: 2382, Gateway: 2378},
		Publish: api.Publish{Enabled: new(true), Namespace: "kube-system", Name: "host-etcd"},
		Storage: api.Storage{Volume: api.Volume{Type: "HostPath", DataDir: "/mnt/données"}, Quota: 8 << 30},
		Etcd:    api.Etcd{Timing: "Standard"},
		Maintenance: api.Maintenance{
			Compaction:      api.Compaction{Mode: "Auto", Retention: api.Duration(30 * time.Minute), Revisions: 100_000},
			Defragmentation: api.Defragmentation{Enabled: new(true), FreePercent: 45, MinFree: 100 << 20},
		},
		Backup:       api.Backup{Enabled: new(true), Schedule: "0 */6 * * *", Store: "/var/lib/etcdpivot-backups", Keep: 4},
		Certificates: api.Certificates{Lifetime: api.Duration(365 * 24 * time.Hour)},
	}
	spellings := map[string]string{
		"YAML":             sampleYAML,
		"comments":         "# a:\tb\n" + edit(sampleYAML, "\n", " # it's {odd}\n"),
		"markers":          "---\n# nothing\n---\n" + sampleYAML + "...\n---\n",
		"empty values":     sampleYAML + "join: []\nports:\nimage: null\n",
		"merge key":        edit(sampleYAML, "- {name: cp-1", "- &n {name: cp-1", "{name: cp-2", "{<<: *n, name: cp-2"),
		"mapped address":   edit(sampleYAML, "10.0.0.5", `"::ffff:10.0.0.5"`),
		"JSON":             sampleJSON,
		"JSON on one line": edit(sampleJSON, "\n", "", " ", ""),
		"JSON with tabs":   edit(sampleJSON, "  ", "\t"),
		"JSON escapes":     edit(sampleJSON, "/", `\/`, "é", `\u00e9`),
		"JSON comments":    "// it's prod\n/* two\nlines */" + edit(sampleJSON, "},\n", "}, // \"next\n"),
		"JSON last comma":  edit(sampleJSON, "}\n  ]", "},\n  ]"),
	}
	encodings := map[string]func(string) string{
		"UTF-8":           func(s string) string { return s },
		"BOM":             func(s string) string { return "\ufeff" + s },
		"CRLF":            func(s string) string { return edit(s, "\n", "\r\n") },
		"CR":              func(s string) string { return edit(s, "\n", "\r") },
		"no last newline": strings.TrimSpace,
		"DOS end mark":    func(s string) string { return s + "\x1a" },
		"PowerShell":      func(s string) string { return asUTF16(binary.LittleEndian, "\ufeff"+edit(s, "\n", "\r\n")) },
		"UTF-16BE":        func(s string) string { return asUTF16(binary.BigEndian, "\ufeff"+s) },
	}
	for spelling, text := range spellings {
		for encoding, encode := range encodings {
			got, err := read(encode(text))
			if err != nil {
				t.Errorf("%s as %s: %v", spelling, encoding, err)
			} else if diff := cmp.Diff(want, got, byValue); diff != "" {
				t.Errorf("%s as %s (-want +got):\n%s", spelling, encoding, diff)
			}
		}
	}
}

func TestACommentInAnotherEncodingDoesNoHarm(t *testing.T) {
	want := mustRead(t, sampleYAML)
	// These are words in Windows-1252, and in Shift JIS, where the second byte of a letter may be a backslash.
	for _, word := range []string{"donn\xe9es", "\x95\x5c\x8e\xa6"} {
		for _, text := range []string{
			"# " + word + "\n" + edit(sampleYAML, "\n", " # "+word+"\n"),
			"\ufeff" + sampleYAML + "# " + word,
			"/* " + word + " */\n" + edit(sampleJSON, "},\n", "}, // "+word+"\n"),
		} {
			if diff := cmp.Diff(want, mustRead(t, text), byValue); diff != "" {
				t.Errorf("%q (-want +got):\n%s", text, diff)
			}
		}
	}
}

func TestFounderMayBeGoneFromARunningCluster(t *testing.T) {
	for _, bootstrap := range []string{"{}", "{node: replaced}"} {
		text := edit(minimal, "{address: 10.0.0.5}", bootstrap)
		if _, err := api.Read(strings.NewReader(text), "c.yaml", api.ForRunning); err != nil {
			t.Errorf("bootstrap: %s: %v", bootstrap, err)
		}
	}
}

func roundTrip(t *testing.T, want *api.Cluster, purpose api.Purpose) {
	t.Helper()
	data, err := want.YAML()
	if err != nil {
		t.Fatal(err)
	}
	got, err := api.Read(bytes.NewReader(data), "again.yaml", purpose)
	if err != nil {
		t.Fatalf("%v\nin:\n%s", err, data)
	}
	if diff := cmp.Diff(want, got, byValue); diff != "" {
		t.Errorf("(-written +read):\n%s", diff)
	}
}

func TestYAMLReadsBack(t *testing.T) {
	for _, text := range []string{sampleYAML, everything, edit(minimal, "address: 10.0.0.5", "node: cp-2")} {
		roundTrip(t, mustRead(t, text), api.ForInstall)
	}
}

func FuzzRead(f *testing.F) {
	for _, seed := range []string{sampleYAML, sampleJSON, everything, aliasBomb, "a: &a {<<: *a}", asUTF16(binary.LittleEndian, sampleJSON)} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		c, err := api.Read(bytes.NewReader(data), "c.yaml", api.ForRunning)
		if err == nil {
			roundTrip(t, c, api.ForRunning)
			return
		}
		problems, _ := errors.AsType[api.Problems](err)
		if len(problems) == 0 {
			t.Fatalf("the error lists no problem: %v", err)
		}
		for _, p := range problems {
			if p.File != "c.yaml" || !strings.Contains(p.Message, "; ") || strings.Contains(p.String(), "\n") {
				t.Errorf("not one line with a file and a cure: %q", p)
			}
		}
	})
}
