package recovery

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
	"github.com/etcdpivot/etcdpivot/test/internal/s3server"
)

func TestRunbookForAFullQuotaAndWrongData(t *testing.T) {
	c := e2e.Installed(t, e2e.Quota(16*api.MiB))
	c.Until("the first snapshot is taken", func(s api.Status) bool { return s.Is(api.ConditionBackedUp) })
	c.FillWithLiveData()
	c.Follow("Quota full", t.TempDir())
	c.Healthy()
	c.Put("/wrong")
	c.Follow("Wrong data", t.TempDir(), "WHEN=latest")
	c.Healthy()
	e2e.Equal(t, "the write after the snapshot", c.Has(c.Leader(), "/wrong"), false)
}

func TestRunbookForDeadNodes(t *testing.T) {
	c := e2e.Installed(t)
	c.Seed()
	c.HoldsSeed(c.Nodes()...)
	c.Destroy(c.Host("cp-2"), c.Host("cp-3"))
	c.Says("no quorum")
	c.Follow("Lost quorum", t.TempDir())
	c.Must(c.Host("cp-2").Start())
	c.Follow("One node dead", t.TempDir())
	c.Boot(4)
	c.Healthy()
	c.HasMembers("cp-1", "cp-2", "cp-4")
	c.HoldsSeed(c.Host("cp-4"))
}

func TestRunbookRebuildsEverythingFromS3(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, HoldAt: api.StageScaleUp, Configure: func(cfg *api.Cluster) { cfg.Backup.Enabled = new(false) }})
	s3, dir := s3server.StartOn(t, c.Client()), t.TempDir()
	env := append(s3.Env(), "STORE="+s3.URL("prod"))
	c.Seed()
	c.Must(c.Resume(c.Ctx))
	c.Exits(api.BootstrapName, 0)
	before, seen := c.Healthy(), c.Put("/last")
	c.Must(os.RemoveAll(c.Admin()))
	c.Must(c.Host("cp-1").Run(c.Ctx, sandbox.Command{
		Args: []string{"sh", "-ec", `cd "$0"; "$1" config get >cluster.yaml; "$1" snapshot save --store "$STORE"`, dir, e2e.Binary}, Env: append(c.Host("cp-1").Env(), env...),
	}).Err())

	hosts := append(c.Nodes(), c.Bootstrap())
	c.Destroy(hosts...)
	c.Must(c.Client().Kill())
	c.Follow("All nodes dead", dir, env...)
	for _, h := range hosts {
		c.Must(errors.Join(os.RemoveAll(h.Assets()), os.Rename(filepath.Join(dir, "rebuilt", "hosts", h.Name), h.Assets())))
	}
	// The seed lies in the config's data directory, where the sandbox's flag would not look.
	c.Must(c.Bootstrap().Start("--data-dir", c.Config().Storage.DataDir))
	for _, h := range c.Nodes() {
		c.Must(h.Start())
	}
	c.Exits(api.BootstrapName, 0)

	node := c.Host("cp-2")
	c.Expect(c.On(node.Name, "status", "--check"), 0)
	if status := c.On(node.Name, "status").Stdout; strings.Contains(status, before.ClusterID.String()) {
		t.Errorf("the cluster has its old ID:\n%s", status)
	}
	pki := filepath.Join(node.Assets(), "pki")
	result := node.Run(c.Ctx, sandbox.Command{Args: []string{e2e.Etcdctl, "get", "/seed/", "--prefix", "--count-only", "-w", "fields"}, Env: append(node.Env(),
		"ETCDCTL_CACERT="+pki+"/ca.crt", "ETCDCTL_CERT="+pki+"/apiserver-client.crt", "ETCDCTL_KEY="+pki+"/apiserver-client.key")})
	c.Expect(result, 0, fmt.Sprint(`"Count" : `, e2e.Seeded))
	var revision int64
	_, rest, _ := strings.Cut(result.Stdout, `"Revision" : `)
	if _, err := fmt.Sscan(rest, &revision); err != nil || revision <= seen {
		t.Errorf("the revision was %d, and is %d: %v", seen, revision, err)
	}
}
