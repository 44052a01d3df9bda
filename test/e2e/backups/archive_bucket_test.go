package backups

import (
	"slices"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
	"github.com/etcdpivot/etcdpivot/test/internal/s3server"
)

func TestArchiveWorksOnABucketThatForbidsDeleting(t *testing.T) {
	const store = "s3://" + s3server.Bucket + "/etcd"
	c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: 1, HoldAt: api.StageStartBootstrap, Configure: e2e.With(e2e.FoundOnNode, e2e.Archiving, e2e.Schedule("@every 2s"),
		func(cfg *api.Cluster) { cfg.Backup.Store, cfg.Backup.Keep = store, 1 })})
	server := s3server.StartOn(t, c.Client())
	c.Must(server.Client.EnableVersioning(c.Ctx, s3server.Bucket))
	c.Must(server.Client.SetBucketPolicy(c.Ctx, s3server.Bucket, `{"Version": "2012-10-17", "Statement": [
		{"Effect": "Deny", "Principal": "*", "Action": ["s3:DeleteObject", "s3:DeleteObjectVersion"], "Resource": "arn:aws:s3:::`+s3server.Bucket+`/*"}]}`))
	c.StartWith(c.Nodes()[0], server.Env()...)
	c.Must(c.Client().Start())
	// With so short a schedule the cluster is never at rest, which c.archived waits for.
	archive := func(key string) {
		revision := c.Put(key)
		c.Until(key+" is archived", func(s api.Status) bool {
			return s.Is(api.ConditionBackedUp) && s.Archive != nil && s.Archive.Revision >= revision
		})
	}
	archive("/data/0")
	c.Says("older snapshots were not pruned", "lifecycle rule")

	t.Log("The schedule goes on, and the host is not taken for one that fails.")
	var taken []string
	c.Until("two more snapshots are taken", func(s api.Status) bool {
		if notes := strings.Join(s.Hosts[0].Notes, "; "); strings.Contains(notes, "failed") {
			t.Errorf("the host's notes are %q", notes)
		}
		if s.LastBackup != nil {
			taken = slices.Compact(append(taken, s.LastBackup.Location))
		}
		return len(taken) > 2 || t.Failed()
	})
	archive("/data/1")
	keys := c.Client().Run(c.Ctx, sandbox.Command{Env: server.Env(), Args: []string{e2e.Binary, "snapshot", "keys", "--store", store, "--at", "latest", "--prefix", "/data/"}})
	c.Expect(keys, 0, "/data/0\n/data/1\n")

	written := map[string]bool{}
	for o := range server.Client.ListObjectsIter(c.Ctx, s3server.Bucket, minio.ListObjectsOptions{Prefix: "etcd/", Recursive: true, WithVersions: true}) {
		if c.Must(o.Err); written[o.Key] {
			t.Errorf("%s was overwritten or deleted", o.Key)
		}
		written[o.Key] = true
	}
	if len(written) <= len(taken) {
		t.Errorf("the bucket has only %v", written)
	}
}
