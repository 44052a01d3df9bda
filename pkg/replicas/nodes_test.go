package replicas_test

import (
	"net/netip"
	"strings"
	"testing"

	"k8s.io/client-go/kubernetes/fake"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/hostetcd"
	"github.com/etcdpivot/etcdpivot/pkg/replicas"
)

func TestOfNodes(t *testing.T) {
	cfg := &api.Cluster{Name: "prod", Publish: api.Publish{Namespace: "kube-system", Name: "host-etcd"}}
	for name, tc := range map[string]struct {
		members, withData, empty, silent string
		published, by, forbidden         string
		want                             outcome
	}{
		"members alone decide":        {members: "etcd-bootstrap cp-7", withData: "a b c", forbidden: "endpoints", want: outcome{1, replicas.MemberList, ""}},
		"only the bootstrap member":   {members: "etcd-bootstrap", withData: "a", want: outcome{0, replicas.MemberList, ""}},
		"data above Endpoints":        {withData: "etcd-bootstrap a b", empty: "c", published: "a", by: "prod", want: outcome{2, replicas.Volumes, ""}},
		"Endpoints above data":        {withData: "a", silent: "b c", published: "etcd-bootstrap a b c", by: "prod", want: outcome{3, replicas.Endpoints, "b does not answer"}},
		"Endpoints without any agent": {published: "a b c", by: "prod", want: outcome{3, replicas.Endpoints, "no agent answers"}},
		"another cluster's Endpoints": {withData: "a", published: "a b c", by: "test", want: outcome{1, replicas.Volumes, "no Endpoints"}},
		"no evidence":                 {empty: "a b c", silent: "etcd-bootstrap", want: outcome{0, replicas.None, ""}},
		"silence is not 0":            {empty: "a", silent: "b", want: outcome{says: "b does not answer"}},
		"no agent is not 0":           {want: outcome{says: "no agent answers"}},
		"forbidden Endpoints":         {withData: "a", forbidden: "endpoints", want: outcome{says: "cannot get endpoints"}},
	} {
		t.Run(name, func(t *testing.T) {
			var status api.Status
			for name := range strings.FieldsSeq(tc.members) {
				status.Members = append(status.Members, api.MemberStatus{Name: name})
			}
			for name := range strings.FieldsSeq(tc.withData) {
				status.Hosts = append(status.Hosts, api.HostStatus{Name: name, Reachable: true, HasData: true})
			}
			for name := range strings.FieldsSeq(tc.empty) {
				status.Hosts = append(status.Hosts, api.HostStatus{Name: name, Reachable: true})
			}
			for name := range strings.FieldsSeq(tc.silent) {
				status.Hosts = append(status.Hosts, api.HostStatus{Name: name})
			}
			client := fake.NewSimpleClientset()
			var published hostetcd.Members
			for i, name := range strings.Fields(tc.published) {
				m := hostetcd.Member{Name: name, Address: netip.AddrFrom4([4]byte{10, 0, 0, byte(i + 1)})}
				if published.Serving = append(published.Serving, m); name == api.BootstrapName {
					published.Bootstrap = m.Address
				}
			}
			if tc.published != "" {
				must(t, hostetcd.New(client, hostetcd.Config{Namespace: "kube-system", Name: "host-etcd", Cluster: tc.by, Port: 2379}).Sync(t.Context(), published))
			}
			forbid(client, tc.forbidden)
			got, err := replicas.OfNodes(t.Context(), status, client.CoreV1(), cfg)
			tc.want.check(t, got, err)
		})
	}
}
