package api_test

import (
	"fmt"
	"strings"
	"testing"
)

func TestClientPortTakesWhatStockClustersUse(t *testing.T) {
	c := mustRead(t, minimal+`clientPort:
  extraAddresses: [127.0.0.1:2379, 0.0.0.0:4001, "[::1]:2379", "[::ffff:10.0.0.9]:2379"]
  extraNames: [etcd, Etcd.Example.test, "*.example.test", etcd_1.example.test, 10.0.0.100, "fd00::100"]
`)
	if got := fmt.Sprint(c.ClientPort.ExtraAddresses); got != "[127.0.0.1:2379 0.0.0.0:4001 [::1]:2379 10.0.0.9:2379]" || len(c.ClientPort.ExtraNames) != 6 {
		t.Errorf("got %+v", c.ClientPort)
	}
}

func TestClientPortProblems(t *testing.T) {
	const (
		noAddress = "not an IP address with a port"
		taken     = "has another use"
		noName    = "neither an IP address nor a DNS name"
	)
	for field, problems := range map[string]map[string]string{
		"extraAddresses": {
			"127.0.0.1": noAddress, "localhost:2379": noAddress, "https://127.0.0.1:2379": noAddress, "127.0.0.1:70000": noAddress,
			"127.0.0.1:0": "has no port", "[fe80::1%eth0]:2379": "zone",
			"127.0.0.1:2378": taken, "0.0.0.0:2380": taken, "127.0.0.1:2381": taken, "10.0.0.11:2382": taken,
		},
		"extraNames": {
			"etcd:2379": noName, "https://etcd": noName, "*": noName, "a.*.test": noName, "two words": noName, "étcd": noName,
			"fe80::1%eth0": noName,
		},
	} {
		for value, want := range problems {
			_, err := read(minimal + fmt.Sprintf("clientPort: {%s: [%q]}\n", field, value))
			if got := fmt.Sprint(err); !strings.Contains(got, "c.yaml:9: clientPort."+field+"[0]: ") || !strings.Contains(got, want) {
				t.Errorf("%s: got %s, want %q", value, got, want)
			}
		}
	}
}
