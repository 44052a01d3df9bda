package e2e

import (
	encoding "encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

func TestFirewalledNodeIsNamedAndJoinsLater(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		block func(*sandbox.Host, uint16) error
		link  string
	}{
		"inbound":  {(*sandbox.Host).BlockInbound, "etcd-bootstrap cannot reach the peer port of cp-3 at 10.77.0.13:2380"},
		"outbound": {(*sandbox.Host).BlockOutbound, "cp-3 cannot reach the peer port of"},
	} {
		t.Run(name, func(t *testing.T) {
			c := start(t, sandbox.Options{NoKube: true, HoldAt: api.StageScaleUp})
			c.seed()
			c.must(errors.Join(tc.block(c.Host("cp-3"), 2380), c.Resume(c.ctx)))
			c.until("the others serve, and the link is named", func(s api.Status) bool {
				return member(s, "cp-1").Serving && member(s, "cp-2").Serving && strings.Contains(s.WaitingFor, tc.link)
			})
			c.must(c.Host("cp-3").Heal())
			c.exits(api.BootstrapName, 0)
			c.holdsSeed(c.Nodes()...)
		})
	}
}

// crashAt starts a host that is killed when it first passes that point.
func (c *cluster) crashAt(h *sandbox.Host, point string) {
	c.t.Helper()
	c.crashing(point).start(h)
}

const killed = 128 + int(syscall.SIGKILL)

func TestJoinerThatDiesBeforeItsPromotion(t *testing.T) {
	t.Parallel()
	for _, point := range []string{"invited", "started"} {
		t.Run(point, func(t *testing.T) {
			c := start(t, sandbox.Options{NoKube: true, HoldAt: api.StageScaleUp})
			c.seed()
			first := c.Host("cp-1")
			c.crashAt(first, point)
			c.exits(first.Name, killed)
			equal(t, "role of cp-1", member(c.says("cp-1 does not answer"), first.Name).Role, api.RoleLearner)

			c.must(c.Resume(c.ctx))
			c.until("the others serve", func(s api.Status) bool { return member(s, "cp-2").Serving && member(s, "cp-3").Serving })
			if point == "started" {
				c.historyHas("remove cp-1, a learner that has stalled")
			}
			c.must(first.Start())
			c.exits(api.BootstrapName, 0)
			c.hasOnlyItsNodes()
			c.holdsSeed(c.Nodes()...)
		})
	}
}

func TestNodesFinishWithoutTheBootstrapHost(t *testing.T) {
	c := start(t, sandbox.Options{HoldAt: api.StageHandOver})
	c.seed()
	c.says("etcdpivot release")
	c.must(errors.Join(c.Bootstrap().Partition(), c.Bootstrap().Kill()))
	c.says("etcd-bootstrap does not answer")
	c.run("release")
	c.published().match(c.healthy())
	c.hasOnlyItsNodes()
	c.holdsSeed(c.Nodes()...)
}

func TestTwoNodesFinishWithoutTheBootstrapHost(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, HoldAt: api.StageScaleUp})
	c.seed()
	c.must(errors.Join(c.Host("cp-1").Start(), c.Host("cp-2").Start()))
	c.until("two nodes serve", func(s api.Status) bool { return member(s, "cp-1").Serving && member(s, "cp-2").Serving })
	c.must(errors.Join(c.Bootstrap().Kill(), c.Host("cp-3").Start()))
	c.healthy()
	c.hasOnlyItsNodes()
	c.holdsSeed(c.Nodes()...)
}

// etcd makes its log first, and writes the membership into it a moment later.
func TestFounderThatDiesBeforeItsFirstEntryFoundsAgain(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, Nodes: 1, HoldAt: api.StageStartBootstrap, Configure: foundOnNode})
	h := c.Host("cp-1")
	c.crashAt(h, "started")
	c.exits(h.Name, killed)
	segment, db := filepath.Join(h.DataDir(), "member", "wal", "0000000000000000-0000000000000000.wal"), filepath.Join(h.DataDir(), "member", "snap", "db")
	log, err := os.ReadFile(segment)
	c.must(err)
	// A new log has three records: a checksum, the IDs and an empty snapshot.
	end := 0
	for range 3 {
		head := encoding.LittleEndian.Uint64(log[end:])
		end += 8 + int(uint32(head)) + int(head>>56&7)
	}
	c.must(errors.Join(os.WriteFile(segment, log[:end], 0o600), os.Remove(db), os.WriteFile(db, nil, 0o600), h.Start()))
	c.healthy()
	c.hasSetAside(h, "founding was cut short")
}

// Cut off, a reinstalled founder finds no record of a cluster, and begins another.
func TestSecondFoundingThatNeverServedIsGivenUp(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		interrupt func(*cluster, *sandbox.Host)
		setAside  int
	}{
		"killed without data": {killedAt("founding"), 0},
		"killed with data":    {killedAt("started"), 1},
		"overtaken by word of the first": {func(c *cluster, h *sandbox.Host) {
			k := c.crashing("pause-started")
			k.start(h)
			resume := k.pausedAt("started")
			c.must(h.Heal())
			c.appears(filepath.Join(h.Assets(), "state", "desired.json"))
			// A snapshot's source compares its data with the voters', and must not take the other cluster's member for one.
			c.snapshot()
			resume()
		}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			c := start(t, sandbox.Options{NoKube: true, Configure: foundOnNode})
			h, before := c.Host("cp-1"), c.healthy()
			c.seed()
			c.must(errors.Join(h.Kill(), h.Partition(), os.RemoveAll(h.DataDir()), os.RemoveAll(filepath.Join(h.Assets(), "state"))))
			tc.interrupt(c, h)
			c.rejoins(h, before)
			equal(t, "directories set aside", len(c.setAside(h)), tc.setAside)
			c.holdsSeed(h)
		})
	}
}

func killedAt(point string) func(*cluster, *sandbox.Host) {
	return func(c *cluster, h *sandbox.Host) {
		c.crashAt(h, point)
		c.exits(h.Name, killed)
		c.must(errors.Join(h.Heal(), h.Start()))
	}
}
