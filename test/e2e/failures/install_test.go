package failures

import (
	encoding "encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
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
			c := e2e.Start(t, sandbox.Options{NoKube: true, HoldAt: api.StageScaleUp})
			c.Seed()
			c.Must(errors.Join(tc.block(c.Host("cp-3"), 2380), c.Resume(c.Ctx)))
			c.Until("the others serve, and the link is named", func(s api.Status) bool {
				return e2e.Member(s, "cp-1").Serving && e2e.Member(s, "cp-2").Serving && strings.Contains(s.WaitingFor, tc.link)
			})
			c.Must(c.Host("cp-3").Heal())
			c.Exits(api.BootstrapName, 0)
			c.HoldsSeed(c.Nodes()...)
		})
	}
}

// crashAt starts a host that is killed when it first passes that point.
func crashAt(c *e2e.Cluster, h *sandbox.Host, point string) {
	c.T.Helper()
	c.Crashing(point).Start(h)
}

func TestJoinerThatDiesBeforeItsPromotion(t *testing.T) {
	t.Parallel()
	for _, point := range []string{"invited", "started"} {
		t.Run(point, func(t *testing.T) {
			c := e2e.Start(t, sandbox.Options{NoKube: true, HoldAt: api.StageScaleUp})
			c.Seed()
			first := c.Host("cp-1")
			crashAt(c, first, point)
			c.Exits(first.Name, e2e.Killed)
			e2e.Equal(t, "role of cp-1", e2e.Member(c.Says("cp-1 does not answer"), first.Name).Role, api.RoleLearner)

			c.Must(c.Resume(c.Ctx))
			c.Until("the others serve", func(s api.Status) bool { return e2e.Member(s, "cp-2").Serving && e2e.Member(s, "cp-3").Serving })
			if point == "started" {
				c.HistoryHas("remove cp-1, a learner that has stalled")
			}
			c.Must(first.Start())
			c.Exits(api.BootstrapName, 0)
			c.HasOnlyItsNodes()
			c.HoldsSeed(c.Nodes()...)
		})
	}
}

func TestNodesFinishWithoutTheBootstrapHost(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{HoldAt: api.StageHandOver})
	c.Seed()
	c.Says("etcdpivot release")
	c.Must(errors.Join(c.Bootstrap().Partition(), c.Bootstrap().Kill()))
	c.Says("etcd-bootstrap does not answer")
	c.Run("release")
	c.Published().Match(c.Healthy())
	c.HasOnlyItsNodes()
	c.HoldsSeed(c.Nodes()...)
}

func TestTwoNodesFinishWithoutTheBootstrapHost(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, HoldAt: api.StageScaleUp})
	c.Seed()
	c.Must(errors.Join(c.Host("cp-1").Start(), c.Host("cp-2").Start()))
	c.Until("two nodes serve", func(s api.Status) bool { return e2e.Member(s, "cp-1").Serving && e2e.Member(s, "cp-2").Serving })
	c.Must(errors.Join(c.Bootstrap().Kill(), c.Host("cp-3").Start()))
	c.Healthy()
	c.HasOnlyItsNodes()
	c.HoldsSeed(c.Nodes()...)
}

// etcd makes its log first, and writes the membership into it a moment later.
func TestFounderThatDiesBeforeItsFirstEntryFoundsAgain(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: 1, HoldAt: api.StageStartBootstrap, Configure: e2e.FoundOnNode})
	h := c.Host("cp-1")
	crashAt(c, h, "started")
	c.Exits(h.Name, e2e.Killed)
	segment, db := filepath.Join(h.DataDir(), "member", "wal", "0000000000000000-0000000000000000.wal"), filepath.Join(h.DataDir(), "member", "snap", "db")
	log, err := os.ReadFile(segment)
	c.Must(err)
	// A new log has three records: a checksum, the IDs and an empty snapshot.
	end := 0
	for range 3 {
		head := encoding.LittleEndian.Uint64(log[end:])
		end += 8 + int(uint32(head)) + int(head>>56&7)
	}
	c.Must(errors.Join(os.WriteFile(segment, log[:end], 0o600), os.Remove(db), os.WriteFile(db, nil, 0o600), h.Start()))
	c.Healthy()
	c.HasSetAside(h, "founding was cut short")
}

// Cut off, a reinstalled founder finds no record of a cluster, and begins another.
func TestSecondFoundingThatNeverServedIsGivenUp(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		interrupt func(*e2e.Cluster, *sandbox.Host)
		setAside  int
	}{
		"killed without data": {killedAt("founding"), 0},
		"killed with data":    {killedAt("started"), 1},
		"overtaken by word of the first": {func(c *e2e.Cluster, h *sandbox.Host) {
			k := c.Crashing("pause-started")
			k.Start(h)
			resume := k.PausedAt("started")
			c.Must(h.Heal())
			c.Appears(filepath.Join(h.Assets(), "state", "desired.json"))
			// A snapshot's source compares its data with the voters', and must not take the other cluster's member for one.
			c.Snapshot()
			resume()
		}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			c := e2e.Start(t, sandbox.Options{NoKube: true, Configure: e2e.FoundOnNode})
			h, before := c.Host("cp-1"), c.Healthy()
			c.Seed()
			c.Must(errors.Join(h.Kill(), h.Partition(), os.RemoveAll(h.DataDir()), os.RemoveAll(filepath.Join(h.Assets(), "state"))))
			tc.interrupt(c, h)
			c.Rejoins(h, before)
			e2e.Equal(t, "directories set aside", len(c.SetAside(h)), tc.setAside)
			c.HoldsSeed(h)
		})
	}
}

func killedAt(point string) func(*e2e.Cluster, *sandbox.Host) {
	return func(c *e2e.Cluster, h *sandbox.Host) {
		crashAt(c, h, point)
		c.Exits(h.Name, e2e.Killed)
		c.Must(errors.Join(h.Heal(), h.Start()))
	}
}
