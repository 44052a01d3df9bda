package kubelet

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdpivot/etcdpivot/test/internal/machines"
)

// LookInterval is the resolution of every time that is found by looking.
const LookInterval = 20 * time.Millisecond

// outage runs from the first look that found a member's client port closed to its next linearizable read.
type outage struct {
	Node     string
	From, To time.Time
	// reopened is when the port was first found open again.
	reopened time.Time
}

// memberWatch looks at the members from outside, and takes nothing from etcdpivot's own status.
type memberWatch struct {
	end     context.CancelFunc
	running sync.WaitGroup

	mu      sync.Mutex
	outages []outage
}

func clientPort(m *machines.Machine) string { return m.Address.String() + ":2379" }

// ServesOn reports whether the member's client port is open, which it is only while it serves.
func ServesOn(m *machines.Machine) bool {
	ctx, cancel := context.WithTimeout(context.Background(), attemptLimit)
	defer cancel()
	conn, err := m.Dial(ctx, clientPort(m))
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

func WatchMembers(t testing.TB, nodes []*machines.Machine) *memberWatch {
	return watchMembersAs(t, nodes, APIServerClient)
}

func watchMembersAs(t testing.TB, nodes []*machines.Machine, client ClientFiles) *memberWatch {
	ctx, end := context.WithCancel(t.Context())
	w := &memberWatch{end: end}
	read := func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.Get(ctx, "health")
		return err
	}
	for _, m := range nodes {
		config := client.Read(t, m)
		w.running.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(LookInterval) {
				if ServesOn(m) {
					continue
				}
				o := outage{Node: m.Name, From: time.Now()}
				for ; o.To.IsZero() && t.Context().Err() == nil; time.Sleep(LookInterval) {
					if o.reopened = time.Now(); WithEtcd(m, clientPort(m), config, read) == nil {
						o.To = time.Now()
					}
				}
				w.mu.Lock()
				w.outages = append(w.outages, o)
				w.mu.Unlock()
			}
		})
	}
	return w
}

// Stop is for when all members serve. It returns the outages in order, and fails the test if two of them overlap.
func (w *memberWatch) Stop(t testing.TB) []outage {
	t.Helper()
	w.end()
	w.running.Wait()
	slices.SortFunc(w.outages, func(a, b outage) int { return a.From.Compare(b.From) })
	for _, o := range w.outages {
		t.Logf("%s was out of service at %s, for %s", o.Node, o.From.Format("15:04:05.000"), o.To.Sub(o.From).Round(time.Millisecond))
	}
	for i := 1; i < len(w.outages); i++ {
		if a, b := w.outages[i-1], w.outages[i]; b.From.Before(a.reopened) {
			t.Errorf("%s went out of service %s before %s was back", b.Node, a.reopened.Sub(b.From), a.Node)
		}
	}
	return w.outages
}

// Turns names the nodes in the order in which they were out of service.
func Turns(outages []outage) (nodes []string) {
	for _, o := range outages {
		nodes = append(nodes, o.Node)
	}
	return slices.Compact(nodes)
}

func WantOutages(t testing.TB, outages []outage, want ...string) {
	t.Helper()
	if got := Turns(outages); !slices.Equal(got, want) {
		t.Errorf("%q were out of service, want %q", got, want)
	}
}
