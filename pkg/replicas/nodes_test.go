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
		members, published, by, forbidden string
		want                              outcome
	}{
		"members alone decide":        {members: "etcd-bootstrap cp-7", forbidden: "endpoints", want: outcome{1, replicas.MemberList, ""}},
		"only the bootstrap member":   {members: "etcd-bootstrap", want: outcome{0, replicas.MemberList, ""}},
		"Endpoints":                   {published: "etcd-bootstrap a b c", by: "prod", want: outcome{3, replicas.Endpoints, "no member answers"}},
		"another cluster's Endpoints": {published: "a b c", by: "test", want: outcome{says: "no published Endpoints"}},
		"silence is not 0":            {want: outcome{says: "no member answers"}},
		"forbidden Endpoints":         {forbidden: "endpoints", want: outcome{says: "cannot get endpoints"}},
	} {
		t.Run(name, func(t *testing.T) {
			var status api.Status
			for name := range strings.FieldsSeq(tc.members) {
				status.Members = append(status.Members, api.MemberStatus{Name: name})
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
