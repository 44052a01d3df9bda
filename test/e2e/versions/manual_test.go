//go:build heavy

package versions

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/programs"
	"github.com/etcdpivot/etcdpivot/test/internal/s3server"
)

// The sections of the previous release's manual that the tests below follow, as PAGE: HEADING.
const (
	backups    = "backup.md: # Backups"
	encryption = "backup.md: Encryption"
	settings   = "maintenance.md: Changing settings"
	quotaFull  = "operations.md: Quota full"
	nodeDead   = "operations.md: One node dead"
	lostQuorum = "recovery.md: Lost quorum"
	wrongData  = "recovery.md: Wrong data"
	allDead    = "recovery.md: All nodes dead"
	corrupt    = "recovery.md: Corrupt data"
	adminLeak  = "rotation.md: The admin certificate"
	renewal    = "security.md: Renewal"
	revocation = "rotation.md: A host's bundle"
	consumers  = "security.md: Other consumers"
)

var followed = []string{backups, encryption, settings, quotaFull, nodeDead, lostQuorum, wrongData, allDead, corrupt, adminLeak, renewal, revocation, consumers}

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

func previousBlocks(t *testing.T) []block {
	pages := programs.Pages(previousSource)
	if len(pages) == 0 {
		t.Fatal("the previous release's manual is missing")
	}
	return blocksOf(t, pages...)
}

func TestEveryBlockOfThePreviousManualIsAccountedFor(t *testing.T) {
	pages := programs.Pages(programs.Root())
	today := blocksOf(t, pages...)
	for _, b := range previousBlocks(t) {
		unchanged := slices.ContainsFunc(today, func(other block) bool { return other.script == b.script })
		if !unchanged && !slices.Contains(followed, b.section) {
			t.Errorf("%s has left today's manual, so no other suite runs it; follow it here:\n%s", b.section, b.script)
		}
	}
}

// follow runs a section's blocks with this build, on the client host. Only the addresses become the sandbox's.
func (c *cluster) follow(section string, env ...string) {
	c.t.Helper()
	c.followIn(c.t.TempDir(), section, env...)
}

func (c *cluster) followIn(dir, section string, env ...string) {
	c.t.Helper()
	keygen, err := programs.AgeKeygen()
	c.must(err)
	etcdctl, err := programs.Stock("etcdctl")
	c.must(err)
	path := "PATH=" + filepath.Dir(string(current)) + ":" + filepath.Dir(etcdctl) + ":" + filepath.Dir(keygen) + ":" + os.Getenv("PATH")
	blocks := slices.DeleteFunc(previousBlocks(c.t), func(b block) bool { return b.section != section })
	if len(blocks) == 0 {
		c.t.Fatalf("there are no commands under %s", section)
	}
	for _, b := range blocks {
		c.must(c.Client().Run(c.ctx, sandbox.Command{
			Args: []string{"bash", "-euxo", "pipefail", "-c", `cd "$0"` + "\n" + strings.ReplaceAll(b.script, "10.0.0.", "10.77.0."), dir},
			Env:  slices.Concat(c.Client().Env(), []string{path}, env),
		}).Err())
	}
}

func TestPreviousManualOnUpkeep(t *testing.T) {
	c := install(t, current, func(cfg *api.Cluster) { cfg.Bootstrap = api.Bootstrap{Address: cfg.Nodes[0].Address.Prev()} })
	c.until("the first snapshot is taken", func(s api.Status) bool { return s.Is(api.ConditionBackedUp) })
	c.follow(backups, s3server.StartOn(t, c.Client()).Env()...)
	for _, section := range []string{encryption, settings, quotaFull, renewal, consumers, adminLeak} {
		c.follow(section)
	}
	if got := c.config(current).Storage.Quota; got != 12*api.GiB {
		t.Errorf("storage.quota is %s, not 12Gi", got)
	}
	h := c.Host("cp-2")
	c.stop(h)
	c.follow(revocation)
	c.start(current, h)
	c.healthy()
}

func TestPreviousManualOnDisasters(t *testing.T) {
	c := install(t, current)
	c.until("the first snapshot is taken", func(s api.Status) bool { return s.Is(api.ConditionBackedUp) })
	c.put("/wrong")
	c.follow(wrongData)
	id := c.healthy().Members[1].ID
	// etcd removes no member before the voters have been connected for this long.
	time.Sleep(5 * time.Second)
	c.follow(corrupt, "MEMBER_ID="+id.String())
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

func TestPreviousManualOnARebuild(t *testing.T) {
	c := install(t, current, func(cfg *api.Cluster) { cfg.Bootstrap = api.Bootstrap{Address: cfg.Nodes[0].Address.Prev()} })
	c.until("the first snapshot is taken", func(s api.Status) bool { return s.Is(api.ConditionBackedUp) })
	dir := t.TempDir()
	c.must(os.WriteFile(filepath.Join(dir, "cluster.yaml"), []byte(c.run(current, "config", "get")), 0o600))
	c.destroy(c.Nodes()...)
	c.followIn(dir, allDead, "STORE="+c.Config().Backup.Store)
	if _, err := os.Stat(filepath.Join(c.Config().Storage.DataDir, "restore", "founding.db")); err != nil {
		t.Errorf("no snapshot waits for the new install: %v", err)
	}
}
