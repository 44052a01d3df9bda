package backup

import (
	"net/netip"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
)

func (e etcd) access(t *testing.T) Access {
	config, err := e.creds.ClientTLS(pki.AnyHost)
	must(t, err)
	return Access{TLS: config, Cluster: api.ID(e.Server.Cluster().ID())}
}

func TestFollowerFallsBackOnTheLeader(t *testing.T) {
	leader, stranger := startEtcd(t, 0), startEtcd(t, 0)
	if got, err := leader.access(t).Follower(t.Context(), []netip.AddrPort{stranger.at, leader.at}); err != nil || got != leader.at {
		t.Errorf("got %s, %v; want %s", got, err, leader.at)
	}
	_, err := leader.access(t).Follower(t.Context(), []netip.AddrPort{stranger.at})
	failsWith(t, err, "no member serves", stranger.at.String(), "not of this cluster")
}

func TestFollowerRefusesAnotherClusterWithTheSameCertificates(t *testing.T) {
	e := startEtcd(t, 0)
	access := e.access(t)
	access.Cluster++
	_, err := access.Follower(t.Context(), []netip.AddrPort{e.at})
	failsWith(t, err, "no member serves", "not of "+access.Cluster.String())
}
