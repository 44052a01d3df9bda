//go:build heavy

package soak

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
	"github.com/etcdpivot/etcdpivot/test/internal/livedin"
)

var failovers = flag.Int("failovers", 200, "how many leaders to fail, ten in each cluster")

func TestFailovers(t *testing.T) {
	for seed := range uint64(*failovers / 10) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			r := rand.New(rand.NewPCG(seed, 0))
			db := e2e.Database(t, livedin.Small)
			c := e2e.Start(t, db.Options(sandbox.Options{NoKube: true, Nodes: []int{3, 3, 3, 5}[seed%4], Configure: e2e.FoundOnNode}))
			c.Must(db.Start(c.Ctx, c.Sandbox))
			c.Healthy()
			var operations int
			t.Log(c.UnderUsualLoad(db, seed, func() {
				operations = c.Linearizably(func() {
					for range 10 {
						failLeader(c, r)
					}
				})
			}))
			c.HoldsDatabase(db, c.Nodes()...)
			writes := writtenOnce(c, "/a", "/d", db.Revision)
			t.Logf("%d operations are linearizable, and each of %d writes was applied once", operations, writes)
		})
	}
}

// failLeader brings the leader back at a random time after its successor has been elected, while its followers may still settle.
func failLeader(c *e2e.Cluster, r *rand.Rand) {
	h, mend := c.Leader(), (*sandbox.Host).Heal
	restart := func(h *sandbox.Host) error { return errors.Join(h.Heal(), h.Start()) }
	witness := c.EtcdOf(c.Follower())
	term := c.RaftStatus(witness).RaftTerm
	switch r.IntN(5) {
	case 0:
		c.Must(h.KillMember(c.Ctx))
	case 1:
		mend = restart
		c.Must(h.Kill())
	case 2:
		mend = restart
		c.Must(errors.Join(h.Partition(), h.Kill()))
	case 3:
		c.Must(h.Freeze())
	default:
		c.Must(h.Partition())
	}
	c.Eventually(func() error {
		if c.RaftStatus(witness).RaftTerm == term {
			return errors.New("there has been no election")
		}
		return nil
	})
	time.Sleep(time.Duration(r.Int64N(int64(time.Second))))
	c.Must(errors.Join(mend(h), witness.Close()))
	c.Until("all serve", func(s api.Status) bool { return s.Is(api.ConditionNodesServing) && s.WaitingFor == "" })
	c.Healthy()
}

// writtenOnce reads the history of a range of keys since a revision, in which no value may appear twice.
func writtenOnce(c *e2e.Cluster, from, to string, since int64) int {
	client, seen := c.EtcdOf(), map[string]bool{}
	last, err := client.Put(c.Ctx, from, "last")
	c.Must(err)
	for reply := range client.Watch(c.Ctx, from, clientv3.WithRange(to), clientv3.WithRev(since)) {
		c.Must(reply.Err())
		for _, event := range reply.Events {
			if event.Kv.ModRevision == last.Header.Revision {
				return len(seen)
			}
			if seen[string(event.Kv.Value)] {
				c.T.Fatalf("%s was applied twice", event.Kv.Value)
			}
			seen[string(event.Kv.Value)] = true
		}
	}
	c.T.Fatal("the watch has ended")
	return 0
}
