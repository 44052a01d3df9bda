package clientport

import (
	"context"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/listen"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// kube-apiserver keeps over a hundred connections. If all reconnected at once, the handshakes would stall its requests.
const drainBatches, batchGap = 4, 80 * time.Millisecond

// clients serves the gRPC connections of a client port. gRPC sends GOAWAY only to all of a server's connections, so those
// that are to leave together share a server.
type clients struct {
	newServer  func(draining context.Context) *grpc.Server
	hasGateway func(netip.Addr) bool
	leaving    sync.WaitGroup

	mu sync.Mutex
	// groups has one for each address with a gateway, and one under the zero address for all others. It is nil once closed.
	groups map[netip.Addr]*group
}

// group is the connections from one place, spread over batches.
type group struct {
	batches []*batch
	arrived int
}

type batch struct {
	server     *grpc.Server
	conns      *listen.Queue
	endStreams context.CancelFunc
}

// groupOf returns the key in groups for a connection from that address.
func (c *clients) groupOf(from netip.Addr) netip.Addr {
	if !c.hasGateway(from) {
		return netip.Addr{}
	}
	return from
}

func (c *clients) serve(conn net.Conn) {
	remote, _ := netip.ParseAddrPort(conn.RemoteAddr().String())
	from := c.groupOf(remote.Addr())
	// The lock is held until gRPC has the connection, so that a batch gets none after it has been told to leave.
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.groups == nil {
		_ = conn.Close()
		return
	}
	g := c.groups[from]
	if g == nil {
		g = &group{}
		c.groups[from] = g
	}
	if len(g.batches) < drainBatches {
		draining, endStreams := context.WithCancel(context.Background())
		b := &batch{server: c.newServer(draining), conns: listen.NewQueue(conn.LocalAddr()), endStreams: endStreams}
		go func() { _ = b.server.Serve(b.conns) }()
		g.batches = append(g.batches, b)
	}
	g.batches[g.arrived%drainBatches].conns.Push(conn)
	g.arrived++
}

// shed sends away the clients that are connected from one gateway's address. Calls in flight take as long as they need.
func (c *clients) shed(from netip.Addr) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.groups == nil {
		return fail.Stale.Errorf("a drain has sent all clients away already")
	}
	if g := c.groups[from]; g != nil {
		delete(c.groups, from)
		c.leaving.Go(func() {
			// This lets gRPC finish with a connection that it has only just been given.
			time.Sleep(arrivalGrace)
			c.sendAway(g)
		})
	}
	return nil
}

// close sends all clients away, and takes no more. The channel is closed once they have gone.
func (c *clients) close() <-chan struct{} {
	c.mu.Lock()
	groups := slices.Collect(maps.Values(c.groups))
	c.groups = nil
	c.mu.Unlock()
	c.sendAway(groups...)
	gone := make(chan struct{})
	go func() {
		c.leaving.Wait()
		close(gone)
	}()
	return gone
}

func (c *clients) sendAway(groups ...*group) {
	many := slices.ContainsFunc(groups, func(g *group) bool { return g.arrived > 4*drainBatches })
	for i := range drainBatches {
		if i > 0 && many {
			time.Sleep(batchGap)
		}
		for _, g := range groups {
			if i < len(g.batches) {
				c.leaving.Go(g.batches[i].server.GracefulStop)
				g.batches[i].endStreams()
			}
		}
	}
}

// gatewayTTL is longer than the pause between two probes.
const gatewayTTL = 3 * time.Second

// gateways remembers who has probed the member. Every gateway probes every member.
type gateways struct {
	mu   sync.Mutex
	seen map[netip.Addr]sighting
}

type sighting struct {
	state.Gateway
	at time.Time
}

func (g *gateways) note(gateway state.Gateway) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.seen == nil {
		g.seen = map[netip.Addr]sighting{}
	}
	g.seen[gateway.Address] = sighting{gateway, time.Now()}
}

func (g *gateways) recent() (recent []state.Gateway) {
	g.mu.Lock()
	defer g.mu.Unlock()
	maps.DeleteFunc(g.seen, func(_ netip.Addr, s sighting) bool { return time.Since(s.at) > gatewayTTL })
	for _, address := range slices.SortedFunc(maps.Keys(g.seen), netip.Addr.Compare) {
		recent = append(recent, g.seen[address].Gateway)
	}
	return recent
}

// at reports whether a gateway is known at that address.
func (g *gateways) at(address netip.Addr) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.seen[address].Address.IsValid()
}

// hostAt names the host whose gateway was last seen at that address.
func (g *gateways) hostAt(address netip.Addr) string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.seen[address].Host
}
