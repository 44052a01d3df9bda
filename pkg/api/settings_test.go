package api

import (
	"fmt"
	"strings"
	"testing"
)

func TestSettingsAreChecked(t *testing.T) {
	const least = "apiVersion: etcdpivot.io/v1alpha1\nkind: Cluster\nname: prod\nnodes: [{name: a, address: 10.0.0.1}]\n"
	for _, c := range []struct{ config, want string }{
		{"etcd: {maxRequestSize: 10Mi, maxTxnOps: 1024, maxConcurrentStreams: 100, snapshotCount: 100, corruptionChecks: {atStart: no, interval: 1h}}", "<nil>"},
		{"pods: {node: {resources: {limits: {cpu: 2, memory: 8Gi}}, labels: [a.io/b=c, d=], annotations: ['e=f: #g']}}", "<nil>"},
		{"etcd: {maxRequestSize: 1Mi}", "etcd.maxRequestSize: is 1.0 MiB; write 1536Ki"},
		{"etcd: {maxRequestSize: 11Mi}", "to 10Mi"},
		{"etcd: {maxTxnOps: 127}", "write 128 or more"},
		{"etcd: {maxConcurrentStreams: 1}", "write 100 or more"},
		{"etcd: {snapshotCount: 1}", "write 100 to"},
		{"etcd: {watchProgressInterval: 1h}", "write 10m or less"},
		{"etcd: {corruptionChecks: {interval: 5s}}", "write 1m or more"},
		{"log: {level: Trace}", "log.level"},
		{"pods: {node: {resources: {limits: {memory: 512m}}}}", "512m is too little"},
		{"pods: {node: {resources: {limits: {cpu: 150m}}}}", "<nil>"},
		{"pods: {node: {resources: {limits: {memory: 200Mi}}}}", "less than the request of 256Mi"},
		{"pods: {gateway: {resources: {requests: {memory: 4GB}}}}", `pods.gateway.resources.requests.memory: "4GB" is not a quantity`},
		{"pods: {node: {resources: {limits: {cpu: 1e999999999}}}}", "is not a quantity"},
		{"pods: {node: {labels: [team]}}", "write KEY=VALUE"},
		{"pods: {node: {labels: [team=a b]}}", "is not valid in Kubernetes"},
		{"pods: {node: {labels: [tier=db]}}", "choose another key"},
		{"pods: {node: {annotations: [a=1, a=2]}}", "set twice"},
		{"runtime: Systemd\npods: {node: {labels: [a=b]}}", "give the units a drop-in"},
	} {
		if _, err := Read(strings.NewReader(least+c.config), "", ForRunning); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s\ngot  %v\nwant %s", c.config, err, c.want)
		}
	}
}
