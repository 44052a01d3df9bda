package rescue

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
	"github.com/etcdpivot/etcdpivot/test/internal/s3server"
)

func TestASnapshotThatIsDeletedOrDamagedIsTakenAgain(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: e2e.With(e2e.FoundOnNode, e2e.Yearly)})
	deleted := c.LastBackup()
	c.Must(os.Remove(deleted))
	damaged := c.LastBackup(deleted)
	content, err := os.ReadFile(damaged)
	c.Must(err)
	content[len(content)/2]++
	c.Must(os.WriteFile(damaged, content, 0o600))
	sound := c.LastBackup(deleted, damaged)
	c.Says(damaged + " is damaged")
	e2e.Equal(t, "the snapshots that are listed", e2e.SnapshotLocations(c, c.Etcdpivot(c.Ctx, "snapshot", "list", "-o", "json")), []string{sound})
}

// An installer runs doctor as soon as the install is complete, which is when the first snapshot is saved.
func TestTheFirstSnapshotIsNeverTakenForMissing(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: 1, HoldAt: api.StageStartBootstrap, Configure: e2e.With(e2e.FoundOnNode, e2e.Yearly)})
	c.Must(c.Resume(c.Ctx))
	// The usual waits pause between polls, and could miss so short a moment.
	for status := (api.Status{}); !e2e.BackedUp(status); {
		c.Must(c.Ctx.Err())
		status, _ = c.Status(c.Ctx)
		if backup := status.Condition(api.ConditionBackedUp); backup.Reason == api.ReasonMissing {
			t.Fatal(backup.Message)
		}
	}
}

func TestAStoreThatHangsBetweenSnapshotsIsNoticed(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: e2e.With(e2e.FoundOnNode, e2e.Yearly)})
	saved := c.LastBackup()
	mend := c.HangStore()
	c.Until("the store is missed", func(s api.Status) bool {
		return !e2e.BackedUp(s) && strings.Contains(s.Condition(api.ConditionBackedUp).Message, "cannot be listed")
	})
	mend()
	c.LastBackup()
	c.Run("snapshot", "verify", saved)
}

func TestTheArchiveGoesOnAfterTheLeadersClockWasAhead(t *testing.T) {
	for _, nodes := range []int{1, 3} {
		t.Run(fmt.Sprint(nodes, " nodes"), func(t *testing.T) {
			c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: nodes, Configure: e2e.With(e2e.FoundOnNode, e2e.Archiving)})
			c.Archived(1)
			h := c.Leader()
			leadWith := func(env ...string) {
				c.Stop(h)
				c.StartWith(h, env...)
				c.Until(h.Name+" archives", func(s api.Status) bool {
					if leader, _ := s.Leader(); leader.Name != h.Name && e2e.Member(s, h.Name).Serving && leader.Serving {
						c.Ctl(c.Host(leader.Name), "move-leader", e2e.Member(s, h.Name).ID.String())
					}
					return s.Archive != nil && s.Archive.Host == h.Name
				})
			}
			leadWith("ETCDPIVOT_CLOCK_SKEW=10m")
			c.Archived(c.Put("/data/1"))
			leadWith()
			c.Archived(c.Put("/data/2"))
			time.Sleep(3 * time.Second)
			between := time.Now().Format(time.RFC3339Nano)
			c.Archived(c.Put("/data/3"))
			e2e.Equal(t, "the latest keys", c.Run("snapshot", "keys", "--prefix", "/data/", "--at", "latest"), "/data/1\n/data/2\n/data/3\n")
			if then := c.Etcdpivot(c.Ctx, "snapshot", "keys", "--prefix", "/data/", "--at", between); nodes == 1 {
				// No other clock could outvote the wrong one.
				c.Expect(then, 3, "a clock was set back")
			} else {
				e2e.Equal(t, "the keys at a time", then.Stdout, "/data/1\n/data/2\n")
			}
		})
	}
}

func TestRevertedMachinesBeginANewTimeline(t *testing.T) {
	for name, configure := range map[string]func(*api.Cluster){"archive": e2e.Archiving, "snapshots": e2e.Yearly} {
		t.Run(name, func(t *testing.T) {
			c := e2e.Installed(t, configure)
			backUp := func(key string) string {
				if revision := c.Put(key); name == "archive" {
					c.Archived(revision)
				} else {
					c.Run("snapshot", "save")
				}
				return time.Now().Format(time.RFC3339Nano)
			}
			first := c.LastBackup()
			backUp("/data/before")
			revert := c.TakeImages(false, func(h *sandbox.Host) { c.StartWith(h) })
			c.Seed()
			lost := backUp("/data/lost")
			backUp("/data/lost-too")
			revert()
			c.HistoryHas("gone back in time")
			c.LastBackup(first)
			e2e.Equal(t, "the latest keys after the revert", c.Run("snapshot", "keys", "--prefix", "/data/", "--at", "latest"), "/data/before\n")
			backUp("/data/new")
			e2e.Equal(t, "the latest keys", c.Run("snapshot", "keys", "--prefix", "/data/", "--at", "latest"), "/data/before\n/data/new\n")
			e2e.Equal(t, "the keys before the revert", c.Run("snapshot", "keys", "--prefix", "/data/", "--at", lost), "/data/before\n/data/lost\n")
		})
	}
}

func TestTheArchiverReadsNewCredentials(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: e2e.With(e2e.FoundOnNode, e2e.WithoutSchedule)})
	c.Healthy()
	server := s3server.StartOn(t, c.Client())
	give := func(key string) {
		keys := fmt.Appendf(nil, "[default]\naws_access_key_id = %s\naws_secret_access_key = %s\n", key, s3server.SecretKey)
		c.Must(os.WriteFile(filepath.Join(c.Host("cp-1").Assets(), "private", "aws-credentials"), keys, 0o600))
	}
	// This key cannot write, like one that has been disabled.
	give(s3server.ReaderKey)
	c.Expect(c.Apply(e2e.With(e2e.WithSchedule, e2e.Archiving, func(cfg *api.Cluster) { cfg.Backup.Store = server.URL("prod") })), 0)
	c.Until("the archiver has listed the store", func(s api.Status) bool { return s.Archive != nil && s.Archive.Revision > 0 })
	revision := c.Put("/data/1")
	give(s3server.AccessKey)
	c.Until("it stores the change", func(s api.Status) bool { return s.Archive != nil && s.Archive.Revision >= revision })
}

func TestDeletingManyKeysAtOnceLeavesNoGap(t *testing.T) {
	const keys, atOnce = 200_000, 125
	c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: e2e.With(e2e.FoundOnNode, e2e.Archiving)})
	c.Archived(1)
	client := c.EtcdOf()
	lease, err := client.Grant(c.Ctx, 3600)
	c.Must(err)
	for i := 0; i < keys; i += atOnce {
		var puts []clientv3.Op
		for n := range atOnce {
			puts = append(puts, clientv3.OpPut(fmt.Sprintf("/registry/events/a-namespace/a-pod-with-a-long-name.%016x", i+n), "", clientv3.WithLease(lease.ID)))
		}
		_, err := client.Txn(c.Ctx).Then(puts...).Commit()
		c.Must(err)
	}
	_, err = client.Revoke(c.Ctx, lease.ID)
	c.Must(err)
	c.Archived(c.Put("/data/after"))
	if strings.Contains(c.Log("cp-1"), "The archive has a gap") {
		c.Must(errors.New("the archive has had a gap"))
	}
	e2e.Equal(t, "the keys that are left", c.Run("snapshot", "keys", "--prefix", "/registry/", "--at", "latest"), "")
}
