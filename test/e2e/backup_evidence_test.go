package e2e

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
	"github.com/etcdpivot/etcdpivot/test/internal/s3server"
)

func TestASnapshotThatIsDeletedOrDamagedIsTakenAgain(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: with(foundOnNode, yearly)})
	deleted := c.lastBackup()
	c.must(os.Remove(deleted))
	damaged := c.lastBackup(deleted)
	content, err := os.ReadFile(damaged)
	c.must(err)
	content[len(content)/2]++
	c.must(os.WriteFile(damaged, content, 0o600))
	sound := c.lastBackup(deleted, damaged)
	c.says(damaged + " is damaged")
	equal(t, "the snapshots that are listed", snapshotLocations(c, c.Etcdpivot(c.ctx, "snapshot", "list", "-o", "json")), []string{sound})
}

// An installer runs doctor as soon as the install is complete, which is when the first snapshot is saved.
func TestTheFirstSnapshotIsNeverTakenForMissing(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, Nodes: 1, HoldAt: api.StageStartBootstrap, Configure: with(foundOnNode, yearly)})
	c.must(c.Resume(c.ctx))
	// The usual waits pause between polls, and could miss so short a moment.
	for status := (api.Status{}); !backedUp(status); {
		c.must(c.ctx.Err())
		status, _ = c.Status(c.ctx)
		if backup := status.Condition(api.ConditionBackedUp); backup.Reason == api.ReasonMissing {
			t.Fatal(backup.Message)
		}
	}
}

func TestAStoreThatHangsBetweenSnapshotsIsNoticed(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: with(foundOnNode, yearly)})
	saved := c.lastBackup()
	mend := c.hangStore()
	c.until("the store is missed", func(s api.Status) bool {
		return !backedUp(s) && strings.Contains(s.Condition(api.ConditionBackedUp).Message, "cannot be listed")
	})
	mend()
	c.lastBackup()
	c.run("snapshot", "verify", saved)
}

func TestTheArchiveGoesOnAfterTheLeadersClockWasAhead(t *testing.T) {
	for _, nodes := range []int{1, 3} {
		t.Run(fmt.Sprint(nodes, " nodes"), func(t *testing.T) {
			c := start(t, sandbox.Options{NoKube: true, Nodes: nodes, Configure: with(foundOnNode, archiving)})
			c.archived(1)
			h := c.leader()
			leadWith := func(env ...string) {
				c.stop(h)
				c.startWith(h, env...)
				c.until(h.Name+" archives", func(s api.Status) bool {
					if leader, _ := s.Leader(); leader.Name != h.Name && member(s, h.Name).Serving && leader.Serving {
						c.ctl(c.Host(leader.Name), "move-leader", member(s, h.Name).ID.String())
					}
					return s.Archive != nil && s.Archive.Host == h.Name
				})
			}
			leadWith("ETCDPIVOT_CLOCK_SKEW=10m")
			c.archived(c.put("/data/1"))
			leadWith()
			c.archived(c.put("/data/2"))
			time.Sleep(3 * time.Second)
			between := time.Now().Format(time.RFC3339Nano)
			c.archived(c.put("/data/3"))
			equal(t, "the latest keys", c.run("snapshot", "keys", "--prefix", "/data/", "--at", "latest"), "/data/1\n/data/2\n/data/3\n")
			if then := c.Etcdpivot(c.ctx, "snapshot", "keys", "--prefix", "/data/", "--at", between); nodes == 1 {
				// No other clock could outvote the wrong one.
				c.expect(then, 3, "a clock was set back")
			} else {
				equal(t, "the keys at a time", then.Stdout, "/data/1\n/data/2\n")
			}
		})
	}
}

func TestRevertedMachinesBeginANewTimeline(t *testing.T) {
	for name, configure := range map[string]func(*api.Cluster){"archive": archiving, "snapshots": yearly} {
		t.Run(name, func(t *testing.T) {
			c := installed(t, configure)
			backUp := func(key string) string {
				if revision := c.put(key); name == "archive" {
					c.archived(revision)
				} else {
					c.run("snapshot", "save")
				}
				return time.Now().Format(time.RFC3339Nano)
			}
			first := c.lastBackup()
			backUp("/data/before")
			revert := c.takeImages(false, func(h *sandbox.Host) { c.startWith(h) })
			c.seed()
			lost := backUp("/data/lost")
			backUp("/data/lost-too")
			revert()
			c.historyHas("gone back in time")
			c.lastBackup(first)
			equal(t, "the latest keys after the revert", c.run("snapshot", "keys", "--prefix", "/data/", "--at", "latest"), "/data/before\n")
			backUp("/data/new")
			equal(t, "the latest keys", c.run("snapshot", "keys", "--prefix", "/data/", "--at", "latest"), "/data/before\n/data/new\n")
			equal(t, "the keys before the revert", c.run("snapshot", "keys", "--prefix", "/data/", "--at", lost), "/data/before\n/data/lost\n")
		})
	}
}

func TestTheArchiverReadsNewCredentials(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: with(foundOnNode, withoutSchedule)})
	c.healthy()
	server := s3server.StartOn(t, c.Client())
	give := func(key string) {
		keys := fmt.Appendf(nil, "[default]\naws_access_key_id = %s\naws_secret_access_key = %s\n", key, s3server.SecretKey)
		c.must(os.WriteFile(filepath.Join(c.Host("cp-1").Assets(), "private", "aws-credentials"), keys, 0o600))
	}
	// This key cannot write, like one that has been disabled.
	give(s3server.ReaderKey)
	c.expect(c.apply(with(withSchedule, archiving, func(cfg *api.Cluster) { cfg.Backup.Store = server.URL("prod") })), 0)
	c.until("the archiver has listed the store", func(s api.Status) bool { return s.Archive != nil && s.Archive.Revision > 0 })
	revision := c.put("/data/1")
	give(s3server.AccessKey)
	c.until("it stores the change", func(s api.Status) bool { return s.Archive != nil && s.Archive.Revision >= revision })
}

func TestDeletingManyKeysAtOnceLeavesNoGap(t *testing.T) {
	const keys, atOnce = 200_000, 125
	c := start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: with(foundOnNode, archiving)})
	c.archived(1)
	client := c.etcd()
	lease, err := client.Grant(c.ctx, 3600)
	c.must(err)
	for i := 0; i < keys; i += atOnce {
		var puts []clientv3.Op
		for n := range atOnce {
			puts = append(puts, clientv3.OpPut(fmt.Sprintf("/registry/events/a-namespace/a-pod-with-a-long-name.%016x", i+n), "", clientv3.WithLease(lease.ID)))
		}
		_, err := client.Txn(c.ctx).Then(puts...).Commit()
		c.must(err)
	}
	_, err = client.Revoke(c.ctx, lease.ID)
	c.must(err)
	c.archived(c.put("/data/after"))
	if strings.Contains(c.Log("cp-1"), "The archive has a gap") {
		c.must(errors.New("the archive has had a gap"))
	}
	equal(t, "the keys that are left", c.run("snapshot", "keys", "--prefix", "/registry/", "--at", "latest"), "")
}
