package backup

import (
	"net/netip"
	"testing"
)

func TestFollowerFallsBackOnTheLeader(t *testing.T) {
	leader, stranger := startEtcd(t, 0), startEtcd(t, 0)
	if got, err := Follower(t.Context(), []netip.AddrPort{stranger.at, leader.at}, leader.creds); err != nil || got != leader.at {
		t.Errorf("got %s, %v; want %s", got, err, leader.at)
	}
	_, err := Follower(t.Context(), []netip.AddrPort{stranger.at}, leader.creds)
	failsWith(t, err, "no member serves", stranger.at.String(), "not of this cluster")
}
