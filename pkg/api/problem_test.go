package api_test

import (
	"encoding/binary"
	"errors"
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

const aliasBomb = `a: &a [x, x, x, x, x, x, x, x, x, x]
b: &b [*a, *a, *a, *a, *a, *a, *a, *a, *a, *a]
c: &c [*b, *b, *b, *b, *b, *b, *b, *b, *b, *b]
d: &d [*c, *c, *c, *c, *c, *c, *c, *c, *c, *c]
e: &e [*d, *d, *d, *d, *d, *d, *d, *d, *d, *d]
`

func TestProblemsNameFileLineFieldAndCure(t *testing.T) {
	// Each line of want is one problem: its place, then " ~ ", then a part of its message.
	for _, tc := range []struct{ name, text, want string }{
		{"unknown field", minimal + "colour: red\n", "9: colour ~ unknown field; remove it"},
		{"misspelt field", minimal + "storage:\n  data_dir: /x\n", "10: storage.data_dir ~ write dataDir"},
		{"invisible letter in a key", minimal + "ima\u200bge: x\n", `9: "ima\u200bge" ~ unknown field`},
		{"field set twice", minimal + "name: test\n", "9: name ~ line 3; keep one"},
		{"duplicate name", edit(minimal, "cp-3", "CP-1"), "8: nodes[2].name ~ give each node its own name"},
		{"reserved name", edit(minimal, "cp-3", "etcd-bootstrap"), "8: nodes[2].name ~ choose another"},
		{"name that climbs", edit(minimal, "cp-2", "../../etc"), "7: nodes[1].name ~ use letters"},
		{"name of dots", edit(minimal, "cp-2", ".."), "7: nodes[1].name ~ use letters"},
		{"name with a slash", edit(minimal, "prod", "a/b"), "3: name ~ use letters"},
		{"name with a Kelvin sign", edit(minimal, "prod", "\u212a8s"), "3: name ~ use letters"},
		{"duplicate address", edit(minimal, "0.13", "0.11"), "8: nodes[2].address ~ already cp-1's; give each host"},
		{"the bootstrap host's address", edit(minimal, "0.11", "0.5"), "6: nodes[0].address ~ already etcd-bootstrap's"},
		{"address with a port", edit(minimal, "0.12", "0.12:2379"), "7: nodes[1].address ~ without a port"},
		{"no address", edit(minimal, ", address: 10.0.0.12", ""), "7: nodes[1].address ~ set machineNetworks"},
		{"loopback", edit(minimal, "10.0.0.12", "127.0.0.2"), "7: nodes[1].address ~ publish.enabled: false"},
		{"link-local", edit(minimal, "10.0.0.12", "169.254.0.2"), "7: nodes[1].address ~ use a unicast address"},
		{"two families", edit(minimal, "10.0.0.12", `"fd00::12"`), "7: nodes[1].address ~ use IPv4 or IPv6 for all"},
		{"even count", minimal + "  - {name: cp-4, address: 10.0.0.14}\n", "5: nodes ~ list 1, 3 or 5"},
		{"empty entry", edit(minimal, "{name: cp-2, address: 10.0.0.12}", ""), "7: nodes[1] ~ fill it in"},
		{"no founder", edit(minimal, "address: 10.0.0.5", ""), "4: bootstrap.address ~ set bootstrap.node"},
		{"founder is no node", edit(minimal, "address: 10.0.0.5", "node: cp-9"), "4: bootstrap.node ~ name one of them"},
		{"founder is no name", edit(minimal, "address: 10.0.0.5", "node: a/b"), "4: bootstrap.node ~ use letters"},
		{"two founders", edit(minimal, "0.5}", "0.5, node: cp-1}"), "4: bootstrap.node ~ keep address"},
		{"nothing to remove", edit(minimal, "address: 10.0.0.5", "node: cp-1, removal: Manual"), "4: bootstrap.removal ~ leave it out"},
		{"newer version", edit(minimal, "v1alpha1", "v2"), "1: apiVersion ~ upgrade"},
		{"unknown runtime", minimal + "runtime: docker\n", "9: runtime ~ write StaticPod or Systemd"},
		{"bad image", minimal + "image: a b\n", "9: image ~ write one such as"},
		{"bad network", minimal + "machineNetworks: [10.0.0.0/33]\n", "9: machineNetworks[0] ~ write a CIDR"},
		{"other family's network", minimal + "machineNetworks: ['fd00::/64']\n", "9: machineNetworks ~ add one"},
		{"value for a list", minimal + "join: a\n", `9: join ~ start each entry with "- "`},
		{"URL to join", minimal + "join: ['https://a']\n", "9: join[0] ~ without a scheme"},
		{"port too high", minimal + "ports: {peer: 65536}\n", "9: ports.peer ~ from 1 to 65535"},
		{"port used twice", minimal + "ports: {agent: 2379}\n", "9: ports.agent ~ already ports.client"},
		{"not a boolean", minimal + "publish: {enabled: maybe}\n", "9: publish.enabled ~ write true or false"},
		{"bad Service name", minimal + "publish: {name: 1etcd}\n", "9: publish.name ~ starting with a letter"},
		{"quota without unit", minimal + "storage: {quota: 8}\n", "9: storage.quota ~ with its unit"},
		{"relative path", minimal + "storage: {dataDir: data}\n", "9: storage.dataDir ~ write an absolute path"},
		{"path that climbs", minimal + "paths: {units: /a/../b}\n", `9: paths.units ~ without ".."`},
		{"no-break space in a path", minimal + "storage: {dataDir: /mnt/ssd\u00a0}\n", `9: storage.dataDir ~ "/mnt/ssd\u00a0" has an invisible`},
		{"garbled path", minimal + "storage: {dataDir: /donn\ufffdes}\n", "9: storage.dataDir ~ type the value again"},
		{"path in Windows-1252", minimal + "storage: {dataDir: /donn\xe9es}\n", "9: storage.dataDir ~ save the file as UTF-8"},
		{"name in Windows-1252", "\ufeff" + edit(minimal, "cp-2", "cp-\xe9"), "7: nodes[1].name ~ save the file as UTF-8"},
		{"data in the bundle", minimal + "storage: {dataDir: /etc/etcdpivot/d}\n", "9: storage.dataDir ~ keep them apart"},
		{"log in the bundle", minimal + "storage: {walDir: /etc/etcdpivot}\n", "9: storage.walDir ~ keep them apart"},
		{"log in the data", edit(minimal, "0.12}", "0.12, storage: {walDir: /var/lib/etcdpivot/w}}"), "7: nodes[1].storage.walDir ~ choose a separate one"},
		{"log outlives the data", minimal + "storage: {type: Memory, walDir: /w}\n", "9: storage.walDir ~ use HostPath"},
		{"pod volume without pods", minimal + "runtime: Systemd\nstorage: {type: EmptyDir}\n", "10: storage.type ~ use HostPath"},

		{"empty", "# nothing\n", "1 ~ the file is empty; write"},
		{"over 1 MiB", minimal + strings.Repeat("#", 1<<20), "1 ~ over 1 MiB"},
		{"alias bomb", aliasBomb, "4 ~ write the config out plainly"},
		{"alias loop", "nodes: &a [*a]\n", "1 ~ write the config out plainly"},
		{"two clusters", minimal + "---\n" + minimal, "10 ~ keep one cluster to a file"},
		{"open quote", minimal + "image: 'x\n", "9 ~ check brackets"},
		{"code fence", "```yaml\n" + minimal + "```\n", "1 ~ code fence"},
		{"no-break space", edit(minimal, "kind: ", "kind:\u00a0"), "2 ~ type a plain space"},
		{"tab", edit(minimal, "  - {name: cp-2", "\t- {name: cp-2"), "7 ~ with a tab"},
		{"UTF-16LE without its mark", asUTF16(binary.LittleEndian, minimal), "1 ~ save it as UTF-8"},
		{"UTF-16BE without its mark", asUTF16(binary.BigEndian, minimal), "1 ~ save it as UTF-8"},
		{"no-break space in Windows-1252", edit(minimal, "kind: ", "kind:\xa0"), "2 ~ save it as UTF-8"},
		{"open quote after a comment in Windows-1252", minimal + "# donn\xe9es\nimage: 'x\n", "10 ~ check brackets"},
		{"control character", edit(minimal, "prod", "prod\x00"), "3 ~ control character"},
		{"line after a JSON comment", "/* a\nb */\n" + edit(sampleJSON, "cp-2", "cp-1"), "8: nodes[1].name ~ its own name"},

		{
			"all at once", edit(minimal, "prod", "a b", "0.12", "0.11", "10.0.0.13", "x", "\n", "\r\n") + "port: {}\r\n",
			"3: name ~ use letters\n7: nodes[1].address ~ own address\n8: nodes[2].address ~ not an IP address\n9: port ~ write ports",
		},
	} {
		t.Run(tc.name, func(t *testing.T) {
			c, err := read(tc.text)
			got, _ := errors.AsType[api.Problems](err)
			want := strings.Split(tc.want, "\n")
			if c != nil || len(got) != len(want) {
				t.Fatalf("got:\n%v\nwant:\n%s", err, tc.want)
			}
			for i, p := range got {
				place, message, _ := strings.Cut(want[i], " ~ ")
				if p.String() != "c.yaml:"+place+": "+p.Message || !strings.Contains(p.Message, message) {
					t.Errorf("got  %s\nwant c.yaml:%s", p, want[i])
				}
			}
		})
	}
}

func TestWarnings(t *testing.T) {
	for storage, want := range map[string]string{
		"{type: Memory}":           "cp-2 keeps its data in memory: a reboot erases",
		"{type: EmptyDir}":         "cp-2 keeps its data in an emptyDir: replacing its pod erases",
		"{dataDir: /var/lib/etcd}": "kubeadm reset",
		"{}":                       "",
	} {
		got := strings.Join(mustRead(t, edit(minimal, "0.12}", "0.12, storage: "+storage+"}")).Warnings(), "\n")
		if !strings.Contains(got, want) || strings.Contains(got, "\n") || (got == "") != (want == "") {
			t.Errorf("%s: got %q, want %q", storage, got, want)
		}
	}
}
