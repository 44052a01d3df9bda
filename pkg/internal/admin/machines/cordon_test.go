package machines

import (
	"slices"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/admintest"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func cordon(c *admintest.Cluster, host string, patience time.Duration) error {
	_, err := Cordon(c.Context(), c.Admin(), CordonOptions{Host: host, TTL: time.Hour, Patience: patience})
	return err
}

func uncordon(c *admintest.Cluster, host string, timeout time.Duration) error {
	_, err := Uncordon(c.Context(), c.Admin(), host, timeout)
	return err
}

// cordoned is admintest.Run with cp-2 cordoned.
func cordoned(t *testing.T, name string, test func(*admintest.Cluster)) {
	admintest.Run(t, name, func(c *admintest.Cluster) {
		c.Must(cordon(c, "cp-2", 0))
		c.Did("cp-2 is cordoned")
		test(c)
	})
}

func TestCordon(t *testing.T) {
	cordoned(t, "the first refusal stands without a timeout", func(c *admintest.Cluster) {
		c.Takes(0, func() { c.Fails(cordon(c, "cp-3", 0), fail.Locked, "cp-2 is cordoned until") })
		c.Did()
	})
	cordoned(t, "it waits for the lock until its timeout", func(c *admintest.Cluster) {
		c.Takes(20*time.Second, func() { c.Fails(cordon(c, "cp-3", 20*time.Second), fail.Locked, "cp-2 is cordoned until") })
		c.After(20*time.Second, func(w *admintest.World) { w.State.Cordon = nil })
		c.Takes(20*time.Second, func() { c.Must(cordon(c, "cp-3", time.Hour)) })
		c.Did("cp-3 is cordoned")
	})
	admintest.Run(t, "it returns once the leader has moved", func(c *admintest.Cluster) {
		c.After(5*time.Second, func(w *admintest.World) { w.Leader = "cp-2" })
		c.Takes(5*time.Second, func() { c.Must(cordon(c, "cp-1", 0)) })
	})
	admintest.Run(t, "it gives back a lock that does not become ready", func(c *admintest.Cluster) {
		c.Fails(cordon(c, "cp-1", 0), fail.Locked, "cp-1 still leads")
		c.Did("cp-1 is cordoned", "cp-1 is uncordoned")
	})
	cordoned(t, "it keeps a lock that it has only renewed", func(c *admintest.Cluster) {
		time.Sleep(time.Minute)
		c.Do(func(w *admintest.World) { w.Leader = "cp-2" })
		c.Fails(cordon(c, "cp-2", 0), fail.Locked, "cp-2 still leads")
		if c.State().Cordon == nil {
			c.Error("the lock was given back")
		}
	})
}

func TestUncordon(t *testing.T) {
	starting := func(w *admintest.World) { w.Host("cp-2").Starting = true }
	started := func(w *admintest.World) { w.Host("cp-2").Starting = false }
	cordoned(t, "it gives the lock back, and then waits for the member", func(c *admintest.Cluster) {
		c.Do(starting)
		c.After(20*time.Second, started)
		c.Takes(20*time.Second, func() { c.Must(uncordon(c, "cp-2", 0)) })
		c.Said("Waiting: cp-2 is starting")
		c.Did("cp-2 is uncordoned")
	})
	admintest.Run(t, "it waits for a host whose cordon has expired", func(c *admintest.Cluster) {
		c.Do(starting)
		c.After(5*time.Second, started)
		c.Takes(5*time.Second, func() { c.Must(uncordon(c, "cp-2", time.Minute)) })
		c.Did()
	})
	cordoned(t, "the lock is free even if the host stays off", func(c *admintest.Cluster) {
		c.Do(func(w *admintest.World) { w.Host("cp-2").Off = true })
		c.Takes(10*time.Second, func() { c.Fails(uncordon(c, "cp-2", 10*time.Second), fail.Failed, "cp-2 does not answer") })
		c.Did("cp-2 is uncordoned")
		c.Takes(startPatience, func() { c.Fails(uncordon(c, "cp-2", 0), fail.Failed, "cp-2 is not cordoned") })
	})
	cordoned(t, "at boot it waits for the whole cluster", func(c *admintest.Cluster) {
		c.Do(func(w *admintest.World) { w.LoseQuorum("cp-1", "cp-2", "cp-3") })
		c.After(10*time.Second, func(w *admintest.World) { w.Host("cp-2").Off = false })
		c.After(40*time.Second, func(w *admintest.World) { w.Host("cp-1").Off, w.Leader = false, "cp-1" })
		c.Takes(40*time.Second, func() { c.Must(uncordon(c, "cp-2", 20*time.Minute)) })
		c.Did("cp-2 is uncordoned")
	})
	cordoned(t, "a learner must be promoted, unless it is the standby", func(c *admintest.Cluster) {
		c.Do(func(w *admintest.World) { w.Host("cp-2").Learner = true })
		c.Fails(uncordon(c, "cp-2", time.Second), fail.Failed, "cp-2 has caught up")
		c.Do(func(w *admintest.World) {
			dropNode(w, "cp-2")
			w.State = w.State.WithEnrolment(state.Enrolment{Name: "cp-2", Address: admintest.Node(2).Address, Standby: true})
		})
		c.Must(uncordon(c, "cp-2", time.Second))
	})
	cordoned(t, "it does not wait for a host that leaves", func(c *admintest.Cluster) {
		c.Do(starting)
		c.After(5*time.Second, func(w *admintest.World) { dropNode(w, "cp-2") })
		c.Takes(5*time.Second, func() { c.Must(uncordon(c, "cp-2", time.Hour)) })
		c.Fails(uncordon(c, "cp-2", time.Hour), fail.Invalid, "no host of this cluster")
	})
}

func dropNode(w *admintest.World, name string) {
	nodes := slices.Clone(w.State.Config.Nodes)
	w.State.Config.Nodes = slices.DeleteFunc(nodes, func(n api.Node) bool { return n.Name == name })
}

func TestUncordonWithoutAQuorum(t *testing.T) {
	cordoned(t, "it clears the way for a recovery", func(c *admintest.Cluster) {
		c.Do(func(w *admintest.World) { w.LoseQuorum("cp-1", "cp-3") })
		c.Must(uncordon(c, "cp-2", 0))
		c.Said("Warning: ", "cp-2 does not serve")
		c.Did("cp-2 gives its cordon back")
	})
	cordoned(t, "with a timeout it fails, and gives the lock back", func(c *admintest.Cluster) {
		c.Do(func(w *admintest.World) { w.LoseQuorum("cp-1", "cp-3") })
		c.Fails(uncordon(c, "cp-2", 20*time.Second), fail.Failed, "cp-2 is not cordoned", "no quorum")
		c.Did("cp-2 gives its cordon back")
	})
	cordoned(t, "it is refused if the host is off too", func(c *admintest.Cluster) {
		c.Do(func(w *admintest.World) { w.LoseQuorum("cp-2", "cp-3") })
		c.Fails(uncordon(c, "cp-2", 0), fail.Locked, "no quorum")
		c.Did()
	})
}
