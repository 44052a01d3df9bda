package links

import (
	"context"
	"net/netip"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
)

func TestBlockedPortIsReportedUntilItOpens(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := api.Cluster{Ports: api.Ports{Client: 1, Peer: 2, Agent: 3}, Nodes: []api.Node{
			{Name: "cp-1", Address: netip.MustParseAddr("127.0.0.1")}, {Name: "cp-2", Address: netip.MustParseAddr("127.0.0.2")},
		}}
		var open atomic.Bool
		m := &Monitor{Host: "cp-1", State: func() state.ClusterState { return state.ClusterState{Config: cfg} }}
		m.Handshake = func(_ context.Context, _ string, at netip.AddrPort) error {
			if at.Port() == cfg.Ports.Peer && !open.Load() {
				return syscall.ECONNREFUSED
			}
			if at.Port() == cfg.Ports.Agent {
				return agentapi.ErrStalled
			}
			return nil
		}
		go m.Run(t.Context())

		time.Sleep(linkInterval + 3*linkRetry)
		synctest.Wait()
		if got := m.Faults(); len(got) != 1 || got[0].Host != "cp-2" || got[0].For != 3*linkRetry || !strings.Contains(got[0].Problem, "peer") {
			t.Errorf("got %+v, want the peer port of cp-2 since its first failure", got)
		}
		open.Store(true)
		time.Sleep(linkRetry)
		if synctest.Wait(); len(m.Faults()) != 0 {
			t.Errorf("with the port open: %+v", m.Faults())
		}
	})
}
