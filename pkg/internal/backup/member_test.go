package backup

import (
	"net/netip"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/backuptest"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
)

func accessTo(t *testing.T, e backuptest.Etcd) Access {
	config, err := e.Credentials.ClientTLS(pki.AnyHost)
	must(t, err)
	return Access{TLS: config, Cluster: api.ID(e.Server.Cluster().ID())}
}

func TestFollowerFallsBackOnTheLeader(t *testing.T) {
	leader, stranger := backuptest.StartEtcd(t, 0), backuptest.StartEtcd(t, 0)
	if got, err := accessTo(t, leader).Follower(t.Context(), []netip.AddrPort{stranger.Address, leader.Address}); err != nil || got != leader.Address {
		t.Errorf("got %s, %v; want %s", got, err, leader.Address)
	}
	_, err := accessTo(t, leader).Follower(t.Context(), []netip.AddrPort{stranger.Address})
	backuptest.FailsWith(t, err, "no member serves", stranger.Address.String(), "not of this cluster")
}

func TestFollowerRefusesAnotherClusterWithTheSameCertificates(t *testing.T) {
	e := backuptest.StartEtcd(t, 0)
	access := accessTo(t, e)
	access.Cluster++
	_, err := access.Follower(t.Context(), []netip.AddrPort{e.Address})
	backuptest.FailsWith(t, err, "no member serves", "not of "+access.Cluster.String())
}
