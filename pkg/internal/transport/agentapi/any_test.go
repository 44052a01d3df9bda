package agentapi

import (
	"fmt"
	"net/http"
	"net/netip"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func TestContactsHaveEachAddressOfTheOtherHostsOnce(t *testing.T) {
	at := netip.MustParseAddr
	cfg := api.Cluster{Join: []string{"etcd.example.test", "10.0.0.2"}, Nodes: []api.Node{{Name: "cp-1", Address: at("10.0.0.1")}, {Name: "cp-2", Address: at("10.0.0.2")}}}
	cfg.Bootstrap.Node = "cp-1"
	d := state.ClusterState{}.WithConfig(cfg).WithEnrolment(state.Enrolment{Name: "cp-2", Address: at("10.0.0.22")})
	d = d.WithEnrolment(state.Enrolment{Name: "cp-3", Address: at("10.0.0.3"), Gone: true})
	const want = "[cp-2 at 10.0.0.22 cp-2 at 10.0.0.2 etcd.example.test]"
	if got := fmt.Sprint(Contacts(d, nil, "cp-1")); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestCallForAnotherClusterIsRefusedOnlyByAHostThatHasOne(t *testing.T) {
	call := &http.Request{Header: http.Header{lineageHeader: {api.ID(1).String()}}}
	for own, refused := range map[state.Identity]bool{{}: false, {Lineage: 1, Generation: 3, ID: 9}: false, {Lineage: 2, ID: 2}: true} {
		if err := CheckLineage(call, own); fail.Unsafe.Is(err) != refused {
			t.Errorf("a host of %+v: %v", own, err)
		}
	}
}
