//go:build soak

package e2e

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
)

var failovers = flag.Int("failovers", 200, "how many leaders to fail, ten in each cluster")

func TestFailovers(t *testing.T) {
	for seed := range uint64(*failovers / 10) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			r := rand.New(rand.NewPCG(seed, 0))
			c := start(t, sandbox.Options{NoKube: true, Nodes: []int{3, 3, 3, 5}[seed%4], Configure: foundOnNode})
			c.healthy()
			operations := c.linearizably(func() {
				for range 10 {
					c.failLeader(r)
				}
			})
			t.Logf("%d operations are linearizable, and each of %d writes was applied once", operations, c.writtenOnce("/a", "/d"))
		})
	}
}

// failLeader brings the leader back at a random time after its successor has been elected, while its followers may still settle.
func (c *cluster) failLeader(r *rand.Rand) {
	h, mend := c.leader(), (*sandbox.Host).Heal
	restart := func(h *sandbox.Host) error { return errors.Join(h.Heal(), h.Start()) }
	witness := c.etcd(c.follower())
	term := c.raftStatus(witness).RaftTerm
	switch r.IntN(5) {
	case 0:
		c.must(h.KillMember(c.ctx))
	case 1:
		mend = restart
		c.must(h.Kill())
	case 2:
		mend = restart
		c.must(errors.Join(h.Partition(), h.Kill()))
	case 3:
		c.must(h.Freeze())
	default:
		c.must(h.Partition())
	}
	c.eventually(func() error {
		if c.raftStatus(witness).RaftTerm == term {
			return errors.New("there has been no election")
		}
		return nil
	})
	time.Sleep(time.Duration(r.Int64N(int64(time.Second))))
	c.must(errors.Join(mend(h), witness.Close()))
	c.until("all serve", func(s api.Status) bool { return s.Is(api.ConditionNodesServing) && s.WaitingFor == "" })
	c.healthy()
}

// writtenOnce reads the whole history of a range of keys, in which no value may appear twice.
func (c *cluster) writtenOnce(from, to string) int {
	client, seen := c.etcd(), map[string]bool{}
	last, err := client.Put(c.ctx, from, "last")
	c.must(err)
	for reply := range client.Watch(c.ctx, from, clientv3.WithRange(to), clientv3.WithRev(1)) {
		c.must(reply.Err())
		for _, event := range reply.Events {
			if event.Kv.ModRevision == last.Header.Revision {
				return len(seen)
			}
			if seen[string(event.Kv.Value)] {
				c.t.Fatalf("%s was applied twice", event.Kv.Value)
			}
			seen[string(event.Kv.Value)] = true
		}
	}
	c.t.Fatal("the watch has ended")
	return 0
}
