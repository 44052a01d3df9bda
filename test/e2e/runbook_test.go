package e2e

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/programs"
	"github.com/etcdpivot/etcdpivot/test/internal/s3server"
)

// follow runs the shell blocks of a section of the runbook, the recovery page or the page on leaks, each on the host that it names, in dir.
func (c *cluster) follow(section, dir string, env ...string) {
	c.t.Helper()
	var text string
	for _, page := range []string{"operations.md", "recovery.md", "rotation.md"} {
		manual, err := programs.Page(programs.Root(), page)
		c.must(err)
		if _, rest, found := strings.Cut(string(manual), "\n## "+section+"\n"); found {
			text, _, _ = strings.Cut(rest, "\n## ")
		}
	}
	blocks := regexp.MustCompile("(?s)```sh\n(?:# on (\\S+)\n)?(.*?)```").FindAllStringSubmatch(text, -1)
	if len(blocks) == 0 {
		c.t.Fatalf("the runbook has no commands under %q", section)
	}
	for _, block := range blocks {
		h, script := c.Host(cmp.Or(block[1], sandbox.ClientHost)), strings.ReplaceAll(block[2], "10.0.0.", "10.77.0.")
		path := "PATH=" + filepath.Dir(binary) + ":" + filepath.Dir(etcdctl) + ":" + os.Getenv("PATH")
		c.must(h.Run(c.ctx, sandbox.Command{
			Args: []string{"bash", "-euxo", "pipefail", "-c", `cd "$0"` + "\n" + script, dir}, Env: slices.Concat(h.Env(), []string{path}, env),
		}).Err())
	}
}

func (c *cluster) raiseCorrupt(id api.ID) {
	c.t.Helper()
	_, err := etcdserverpb.NewMaintenanceClient(c.etcd().ActiveConnection()).Alarm(metadata.AppendToOutgoingContext(c.ctx, "etcdpivot-allow", "yes"), &etcdserverpb.AlarmRequest{
		Action: etcdserverpb.AlarmRequest_ACTIVATE, MemberID: uint64(id), Alarm: etcdserverpb.AlarmType_CORRUPT,
	}, grpc.WaitForReady(true))
	c.must(err)
}

func TestRunbookForAFullQuotaAndWrongData(t *testing.T) {
	c := installed(t, quota(16*api.MiB))
	c.until("the first snapshot is taken", func(s api.Status) bool { return s.Is(api.ConditionBackedUp) })
	c.fillWithLiveData()
	c.follow("Quota full", t.TempDir())
	c.healthy()
	c.put("/wrong")
	c.follow("Wrong data", t.TempDir(), "WHEN=latest")
	c.healthy()
	equal(t, "the write after the snapshot", c.has(c.leader(), "/wrong"), false)
}

func TestRunbookForDeadNodes(t *testing.T) {
	c := installed(t)
	c.seed()
	c.holdsSeed(c.Nodes()...)
	c.destroy(c.Host("cp-2"), c.Host("cp-3"))
	c.says("no quorum")
	c.follow("Lost quorum", t.TempDir())
	c.must(c.Host("cp-2").Start())
	c.follow("One node dead", t.TempDir())
	c.boot(4)
	c.healthy()
	c.hasMembers("cp-1", "cp-2", "cp-4")
	c.holdsSeed(c.Host("cp-4"))
}

func TestRunbookRebuildsEverythingFromS3(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, HoldAt: api.StageScaleUp, Configure: func(cfg *api.Cluster) { cfg.Backup.Enabled = new(false) }})
	s3, dir := s3server.StartOn(t, c.Client()), t.TempDir()
	env := append(s3.Env(), "STORE="+s3.URL("prod"))
	c.seed()
	c.must(c.Resume(c.ctx))
	c.exits(api.BootstrapName, 0)
	before, seen := c.healthy(), c.put("/last")
	c.must(os.RemoveAll(c.Admin()))
	c.must(c.Host("cp-1").Run(c.ctx, sandbox.Command{
		Args: []string{"sh", "-ec", `cd "$0"; "$1" config get >cluster.yaml; "$1" snapshot save --store "$STORE"`, dir, binary}, Env: append(c.Host("cp-1").Env(), env...),
	}).Err())

	hosts := append(c.Nodes(), c.Bootstrap())
	c.destroy(hosts...)
	c.must(c.Client().Kill())
	c.follow("All nodes dead", dir, env...)
	for _, h := range hosts {
		c.must(errors.Join(os.RemoveAll(h.Assets()), os.Rename(filepath.Join(dir, "rebuilt", "hosts", h.Name), h.Assets())))
	}
	// The seed lies in the config's data directory, where the sandbox's flag would not look.
	c.must(c.Bootstrap().Start("--data-dir", c.Config().Storage.DataDir))
	for _, h := range c.Nodes() {
		c.must(h.Start())
	}
	c.exits(api.BootstrapName, 0)

	node := c.Host("cp-2")
	c.expect(c.on(node.Name, "status", "--check"), 0)
	if status := c.on(node.Name, "status").Stdout; strings.Contains(status, before.ClusterID.String()) {
		t.Errorf("the cluster has its old ID:\n%s", status)
	}
	pki := filepath.Join(node.Assets(), "pki")
	result := node.Run(c.ctx, sandbox.Command{Args: []string{etcdctl, "get", "/seed/", "--prefix", "--count-only", "-w", "fields"}, Env: append(node.Env(),
		"ETCDCTL_CACERT="+pki+"/ca.crt", "ETCDCTL_CERT="+pki+"/apiserver-client.crt", "ETCDCTL_KEY="+pki+"/apiserver-client.key")})
	c.expect(result, 0, fmt.Sprint(`"Count" : `, seeded))
	var revision int64
	_, rest, _ := strings.Cut(result.Stdout, `"Revision" : `)
	if _, err := fmt.Sscan(rest, &revision); err != nil || revision <= seen {
		t.Errorf("the revision was %d, and is %d: %v", seen, revision, err)
	}
}
