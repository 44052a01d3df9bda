//go:build versions

package versions

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/programs"
	"github.com/etcdpivot/etcdpivot/test/internal/s3server"
)

// The sections of the first release's manual that the tests below follow, as PAGE: HEADING.
const (
	backups    = "backup.md: # Backups"
	encryption = "backup.md: Encryption"
	settings   = "maintenance.md: Changing settings"
	quotaFull  = "operations.md: Quota full"
	nodeDead   = "operations.md: One node dead"
	lostQuorum = "operations.md: Lost quorum"
	wrongData  = "operations.md: Wrong data"
	adminLost  = "operations.md: Admin bundle lost"
	renewal    = "security.md: Renewal"
	revocation = "security.md: Revocation"
	consumers  = "security.md: Other consumers"
)

var (
	followed = []string{backups, encryption, settings, quotaFull, nodeDead, lostQuorum, wrongData, adminLost, renewal, revocation, consumers}
	// runByOtherSuites are today's pages whose blocks test/e2e and test/kubelet run.
	runByOtherSuites = []string{"installer.md", "kubeadm.md", "operations.md", "recovery.md", "sandbox.md", "upgrade.md"}
	// notRun need containerd, Kubernetes or zstd, which this suite has not. "make test-upgrade" runs those of the three guides.
	notRun = []string{
		"installer.md: Load the image", "kubeadm.md: Install", "upgrade.md: Load the image", "upgrade.md: The gateway",
		"backup.md: Names and format", "backup.md: The CronJob", "replicas.md: # Inferring a cluster's size",
	}
)

type block struct{ section, script string }

func blocksOf(t *testing.T, pages ...string) (blocks []block) {
	t.Helper()
	for _, page := range pages {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		for part := range strings.SplitSeq(string(text), "\n## ") {
			heading, _, _ := strings.Cut(part, "\n")
			for _, match := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(part, -1) {
				blocks = append(blocks, block{filepath.Base(page) + ": " + heading, match[1]})
			}
		}
	}
	return blocks
}

func firstBlocks(t *testing.T) []block {
	pages, _ := filepath.Glob(filepath.Join(firstSource, "docs", "*.md"))
	if len(pages) == 0 {
		t.Fatal("the first release's manual is missing")
	}
	return blocksOf(t, pages...)
}

func TestEveryBlockOfTheFirstManualIsAccountedFor(t *testing.T) {
	var today []block
	for _, page := range runByOtherSuites {
		today = append(today, blocksOf(t, filepath.Join(programs.Root(), "docs", page))...)
	}
	for _, b := range firstBlocks(t) {
		unchanged := slices.ContainsFunc(today, func(other block) bool { return other.script == b.script })
		if !unchanged && !slices.Contains(followed, b.section) && !slices.Contains(notRun, b.section) {
			t.Errorf("%s has left today's manual, so no other suite runs it; follow it here:\n%s", b.section, b.script)
		}
	}
}

// follow runs a section's blocks with this build, on the client host. Only the addresses become the sandbox's.
func (c *cluster) follow(section string, env ...string) {
	c.t.Helper()
	keygen, err := programs.AgeKeygen()
	c.must(err)
	path := "PATH=" + filepath.Dir(string(current)) + ":" + filepath.Dir(keygen) + ":" + os.Getenv("PATH")
	blocks := slices.DeleteFunc(firstBlocks(c.t), func(b block) bool { return b.section != section })
	if len(blocks) == 0 {
		c.t.Fatalf("there are no commands under %s", section)
	}
	for _, b := range blocks {
		c.must(c.Client().Run(c.ctx, sandbox.Command{
			Args: []string{"bash", "-euxo", "pipefail", "-c", `cd "$0"` + "\n" + strings.ReplaceAll(b.script, "10.0.0.", "10.77.0."), c.t.TempDir()},
			Env:  slices.Concat(c.Client().Env(), []string{path}, env),
		}).Err())
	}
}

func TestFirstManualOnUpkeep(t *testing.T) {
	c := install(t, current, func(cfg *api.Cluster) { cfg.Bootstrap = api.Bootstrap{Address: cfg.Nodes[0].Address.Prev()} })
	c.until("the first snapshot is taken", func(s api.Status) bool { return s.Is(api.ConditionBackedUp) })
	c.follow(backups, s3server.StartOn(t, c.Client()).Env()...)
	for _, section := range []string{encryption, settings, quotaFull, renewal, consumers} {
		c.follow(section)
	}
	c.follow(adminLost, "STORE="+t.TempDir())
	if got := c.config(current).Storage.Quota; got != 12*api.GiB {
		t.Errorf("storage.quota is %s, not 12Gi", got)
	}
	h := c.Host("cp-2")
	c.stop(h)
	c.follow(revocation)
	c.start(current, h)
	c.healthy()
}

func TestFirstManualOnDisasters(t *testing.T) {
	c := install(t, current)
	c.until("the first snapshot is taken", func(s api.Status) bool { return s.Is(api.ConditionBackedUp) })
	c.put("/wrong")
	c.follow(wrongData)
	c.healthy()
	c.put("/kept")

	c.destroy(c.Nodes()[1:]...)
	c.says("no quorum")
	c.follow(lostQuorum)
	c.start(current, c.Host("cp-2"))
	c.follow(nodeDead)
	c.start(current, c.addHost(4))
	c.healthy()
	if c.has("/wrong") || !c.has("/kept") {
		t.Error("the cluster does not hold what the runbook promises")
	}
}
