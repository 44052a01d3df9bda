package mishaps

import (
	"errors"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
	"github.com/etcdpivot/etcdpivot/test/internal/livedin"
)

// Shared storage can stop all members at once, and let one go on later than the others.
func TestShortStallsFailNoWrite(t *testing.T) {
	c := e2e.Installed(t)
	home := c.Follower()
	client := c.ViaGatewayOn(home)
	c.AnsweredBy(client, e2e.Member(c.Healthy(), home.Name).ID, true)
	gateway, err := c.Process("gateway-" + home.Name)
	c.Must(err)
	for _, withGateway := range []bool{false, true} {
		c.WritingOnce(client, func() {
			for _, h := range c.Nodes() {
				c.Must(h.Freeze())
			}
			if withGateway {
				c.Must(gateway.Signal(syscall.SIGSTOP))
			}
			time.Sleep(3 * time.Second)
			c.Must(gateway.Signal(syscall.SIGCONT))
			for _, h := range c.Nodes() {
				if h.Name != home.Name {
					c.Must(h.Heal())
				}
			}
			time.Sleep(1500 * time.Millisecond)
			c.Must(home.Heal())
		})
	}
	if log := c.Log("gateway-" + home.Name); strings.Contains(log, "Cutting") {
		t.Errorf("the gateway has cut its connections:\n%s", log)
	}
}

func TestMemberWithAHungDiskLetsGoOfItsClients(t *testing.T) {
	c, disks := onDisks(t)
	hung := c.Follower()
	id, viaGateway, direct := e2e.Member(c.Healthy(), hung.Name).ID, c.ViaGatewayOn(hung), c.EtcdOf(hung)
	c.AnsweredBy(viaGateway, id, true)
	var watches []clientv3.WatchChan
	for _, client := range []*clientv3.Client{viaGateway, direct} {
		events := client.Watch(clientv3.WithRequireLeader(c.Ctx), "/during", clientv3.WithCreatedNotify())
		<-events
		watches = append(watches, events)
	}
	// The direct client learns of the other members only now, so that its watch is with the one that will hang.
	direct.SetEndpoints(append(direct.Endpoints(), c.EtcdOf(c.Leader()).Endpoints()...)...)
	leader := c.EtcdOf(c.Leader())

	c.Must(disks[hung.Name].Hang())
	_, err := leader.Put(c.Ctx, "/before", "")
	c.Must(err)
	_, err = leader.Put(c.Ctx, "/during", "")
	c.Must(err)
	for _, events := range watches {
		if resp := <-events; resp.Err() != nil || len(resp.Events) != 1 {
			t.Fatalf("a watch has not moved: %+v, %v", resp, resp.Err())
		}
	}
	c.AnsweredBy(viaGateway, id, false)
	c.Says("DiskHangs", hung.Name+" waits for a disk that does not answer")
	c.HistoryHas("off " + hung.Name + ", which had stalled while others served")
	var moves float64
	for _, h := range c.Nodes() {
		moves += c.Metric(h, `etcdpivot_client_moves_total{how="Move",reason="Stalled"}`)
	}
	e2e.Equal(t, "moves that were counted", moves, 1)

	c.Must(disks[hung.Name].Resume())
	c.Healthy()
	c.AnsweredBy(c.EtcdOf(hung), id, true)
}

func TestDisksThatHangTogetherKeepTheirClients(t *testing.T) {
	c, disks := onDisks(t)
	c.WritingOnce(c.EtcdOf(), func() {
		c.Must(errors.Join(disks["cp-1"].Hang(), disks["cp-2"].Hang(), disks["cp-3"].Hang()))
		time.Sleep(4 * time.Second)
		c.Must(errors.Join(disks["cp-1"].Resume(), disks["cp-2"].Resume(), disks["cp-3"].Resume()))
	})
	for _, h := range c.Nodes() {
		if strings.Contains(c.Log(h.Name), "sends its clients away") {
			t.Errorf("%s has sent its clients away", h.Name)
		}
	}
}

func TestStatusNamesTheClientThatFloodsAMember(t *testing.T) {
	db := e2e.Database(t, livedin.Small)
	c := e2e.LivedIn(t, db)
	flooded := c.Follower()
	flood := livedin.StartFlood(c.Ctx, db.LargeRanges(60*api.MiB), slices.Repeat([]*clientv3.Client{c.EtcdOf(flooded)}, 64)...)
	defer flood.Abandon()
	c.Until("status names the flood", func(s api.Status) bool {
		return slices.ContainsFunc(s.Problems, func(p api.Finding) bool {
			if p.Code == "NoQuorum" {
				t.Errorf("all members run, and status says: %s", p.Cause)
			}
			return p.Code == "Overloaded" && p.Host == flooded.Name &&
				e2e.ContainsAll(p.Cause, "large reads", "kube-apiserver at "+c.Client().Address().String())
		})
	})
}
