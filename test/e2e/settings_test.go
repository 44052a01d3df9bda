package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

// changes runs a command as Ansible would, and checks that stdout is one object that says whether it changed anything.
func (c *cluster) changes(want bool, args ...string) {
	c.t.Helper()
	stdout := c.run(append(args, "-o", "json")...)
	var result struct{ Changed *bool }
	if err := json.Unmarshal([]byte(stdout), &result); err != nil || result.Changed == nil || *result.Changed != want {
		c.t.Errorf("%q should say changed: %t, and says %s (%v)", args, want, stdout, err)
	}
}

func TestTuningRollsOutUnnoticedAndTheLogFollowsAtOnce(t *testing.T) {
	c := start(t, sandbox.Options{Configure: foundOnNode})
	c.healthy()
	const etcdsOwnLine = `"level":"INFO","msg":"etcd: `
	client := c.etcd()
	var gets []clientv3.Op
	for range 200 {
		gets = append(gets, clientv3.OpGet("/nothing"))
	}
	accepts := func() [2]bool {
		_, large := client.Put(c.ctx, "/large", strings.Repeat("x", 1800<<10))
		_, long := client.Txn(c.ctx).Then(gets...).Commit()
		return [2]bool{large == nil, long == nil}
	}
	equal(t, "whether the defaults allow a large value and a long transaction", accepts(), [2]bool{})

	c.expect(c.apply(func(cfg *api.Cluster) { cfg.Log = api.Log{Level: api.LogDebug, Format: api.LogJSON} }, "--wait"), 0)
	// Any compaction makes etcd log. One at the newest revision would overtake kube-apiserver's idle watches, which the rollout moves.
	_, err := client.Compact(c.ctx, 1)
	c.must(err)
	c.logSays("cp-2", etcdsOwnLine)
	if history := c.run("status", "--history"); strings.Contains(history, "restart") {
		t.Errorf("the log's settings restarted a member:\n%s", history)
	}

	logged := len(c.Log("cp-2"))
	c.unnoticed(func() {
		c.expect(c.apply(func(cfg *api.Cluster) {
			cfg.Etcd.Tuning = api.Tuning{
				MaxRequestSize: 2 * api.MiB, MaxTxnOps: 256, MaxConcurrentStreams: 500, SnapshotCount: 100, WatchProgressInterval: api.Duration(time.Second),
				CorruptionChecks: api.CorruptionChecks{AtStart: new(false), Interval: api.Duration(time.Hour)},
			}
		}, "--wait"), 0)
	})
	equal(t, "whether the new limits allow them", accepts(), [2]bool{true, true})
	c.logSays("cp-2", `"snapshot-count":100,`, `"max-concurrent-streams":500,`)
	since := c.Log("cp-2")[logged:]
	for line := range strings.Lines(since[strings.Index(since, "\n")+1 : strings.LastIndex(since, "\n")]) {
		if !json.Valid([]byte(line)) {
			t.Fatalf("this line is not JSON: %s", line)
		}
	}
}

func TestCommandsForScriptsAndOnCall(t *testing.T) {
	const secret = "a-stored-value"
	c := installed(t, withoutSchedule)
	dir := filepath.Join(t.TempDir(), `it's $HOME`)
	c.must(os.CopyFS(filepath.Join(dir, "admin"), os.DirFS(c.Admin())))
	script := func(text string) sandbox.Result {
		return c.Client().Run(c.ctx, sandbox.Command{Args: []string{"sh", "-ec", `cd "$0"; ` + text, dir, binary, etcdctl}})
	}

	same, other := c.edited(func(*api.Cluster) {}), c.edited(func(cfg *api.Cluster) { cfg.ResourceVersion, cfg.Backup.Keep = 0, 9 })
	c.changes(false, "apply", "--config", same)
	c.expect(c.Etcdpivot(c.ctx, "apply", "--config", other, "--dry-run"), 0, "\n-  keep: 4\n+  keep: 9\n")
	c.changes(true, "apply", "--config", other, "--dry-run")
	c.changes(true, "apply", "--config", other, "--wait")
	c.changes(false, "apply", "--config", other)
	c.changes(true, "defrag")
	c.changes(true, "snapshot", "save", "--store", filepath.Join(dir, "store"))
	snapshots, _ := filepath.Glob(filepath.Join(dir, "store", "*.db"))
	convert := []string{"snapshot", "convert", "--from", snapshots[0], "--etcd-version", "3.6", "--out", filepath.Join(dir, "stock.db")}
	c.changes(true, convert...)
	c.changes(false, convert...)
	c.changes(true, "restore", "--from", snapshots[0], "--yes")
	c.healthy()

	dead := c.follower()
	c.must(dead.Kill())
	c.until("it is missed", func(s api.Status) bool { return s.Is(api.ConditionDegraded) && s.Is(api.ConditionAvailable) })
	c.expect(script(`eval "$("$1" env --assets admin)"; cd /; "$2" put /key `+secret), 0, "OK")
	// Without --check, another agent may answer from a cache that is a second older than the kill.
	if status := c.Etcdpivot(c.ctx, "status", "--check").Stdout; !strings.HasPrefix(status, "Problem: "+dead.Name) || !strings.Contains(status, "\nCure:    Start the host again") {
		t.Errorf("status says\n%s", status)
	}
	doctor := script(`"$1" doctor --assets admin --support-archive support.tar.gz`)
	if c.expect(doctor, 1); !strings.HasPrefix(doctor.Stdout, string(api.SeverityError)) {
		t.Errorf("doctor says\n%s", doctor.Stdout)
	}
	archive := script(`tar -xOzf support.tar.gz`)
	c.expect(archive, 0, `"severity"`, `"stage": "Complete"`, `"keep": 9`, "etcd 3.", "defragment cp-")
	if strings.Contains(archive.Stdout, secret) || strings.Contains(archive.Stdout, "-----BEGIN") {
		t.Errorf("the support archive holds too much:\n%s", archive.Stdout)
	}
}
