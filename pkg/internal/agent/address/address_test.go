package address

import (
	"net/netip"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/internal/agent/internal/hosttest"
)

func TestAddressThatNoInterfaceHasIsReportedAsGone(t *testing.T) {
	store := hosttest.New(t)
	tracker := &Tracker{Store: store}
	for i, c := range []struct {
		addr string
		gone bool
	}{{"192.0.2.77", true}, {"127.0.0.1", false}} {
		store.Adopt(hosttest.Pinned(store, uint64(i+1)).WithAddress(store.Name(), netip.MustParseAddr(c.addr)))
		_, err := tracker.Update()
		if addr, gone := tracker.Current(); addr.String() != c.addr || gone != c.gone || (err != nil) != c.gone {
			t.Errorf("configured as %s: got %s, gone: %t, %v", c.addr, addr, gone, err)
		}
	}
}
