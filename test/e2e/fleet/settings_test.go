package fleet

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
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

func TestTuningRollsOutUnnoticedAndTheLogFollowsAtOnce(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{Configure: e2e.FoundOnNode})
	c.Healthy()
	const etcdsOwnLine = `"level":"INFO","msg":"etcd: `
	client := c.EtcdOf()
	var gets []clientv3.Op
	for range 200 {
		gets = append(gets, clientv3.OpGet("/nothing"))
	}
	accepts := func() [2]bool {
		_, large := client.Put(c.Ctx, "/large", strings.Repeat("x", 1800<<10))
		_, long := client.Txn(c.Ctx).Then(gets...).Commit()
		return [2]bool{large == nil, long == nil}
	}
	e2e.Equal(t, "whether the defaults allow a large value and a long transaction", accepts(), [2]bool{})

	c.Expect(c.Apply(func(cfg *api.Cluster) { cfg.Log = api.Log{Level: api.LogDebug, Format: api.LogJSON} }, "--wait"), 0)
	// Any compaction makes etcd log. One at the newest revision would overtake kube-apiserver's idle watches, which the rollout moves.
	_, err := client.Compact(c.Ctx, 1)
	c.Must(err)
	c.LogSays("cp-2", etcdsOwnLine)
	if history := c.Run("status", "--history"); strings.Contains(history, "restart") {
		t.Errorf("the log's settings restarted a member:\n%s", history)
	}

	logged := len(c.Log("cp-2"))
	c.Unnoticed(func() {
		c.Expect(c.Apply(func(cfg *api.Cluster) {
			cfg.Etcd.Tuning = api.Tuning{
				MaxRequestSize: 2 * api.MiB, MaxTxnOps: 256, MaxConcurrentStreams: 500, SnapshotCount: 100, WatchProgressInterval: api.Duration(time.Second),
				CorruptionChecks: api.CorruptionChecks{AtStart: new(false), Interval: api.Duration(time.Hour)},
			}
		}, "--wait"), 0)
	})
	e2e.Equal(t, "whether the new limits allow them", accepts(), [2]bool{true, true})
	c.LogSays("cp-2", `"snapshot-count":100,`, `"max-concurrent-streams":500,`)
	since := c.Log("cp-2")[logged:]
	for line := range strings.Lines(since[strings.Index(since, "\n")+1 : strings.LastIndex(since, "\n")]) {
		if !json.Valid([]byte(line)) {
			t.Fatalf("this line is not JSON: %s", line)
		}
	}
}

func TestCommandsForScriptsAndOnCall(t *testing.T) {
	const secret = "a-stored-value"
	c := e2e.Installed(t, e2e.WithoutSchedule)
	dir := filepath.Join(t.TempDir(), `it's $HOME`)
	c.Must(os.CopyFS(filepath.Join(dir, "admin"), os.DirFS(c.Admin())))
	script := func(text string) sandbox.Result {
		return c.Client().Run(c.Ctx, sandbox.Command{Args: []string{"sh", "-ec", `cd "$0"; ` + text, dir, e2e.Binary, e2e.Etcdctl}})
	}

	same, other := c.Edited(func(*api.Cluster) {}), c.Edited(func(cfg *api.Cluster) { cfg.ResourceVersion, cfg.Backup.Keep = 0, 9 })
	c.Changes(false, "apply", "--config", same)
	c.Expect(c.Etcdpivot(c.Ctx, "apply", "--config", other, "--dry-run"), 0, "\n-  keep: 4\n+  keep: 9\n")
	c.Changes(true, "apply", "--config", other, "--dry-run")
	c.Changes(true, "apply", "--config", other, "--wait")
	c.Changes(false, "apply", "--config", other)
	c.Changes(true, "defrag")
	c.Changes(true, "snapshot", "save", "--store", filepath.Join(dir, "store"))
	snapshots, _ := filepath.Glob(filepath.Join(dir, "store", "*.db"))
	convert := []string{"snapshot", "convert", "--from", snapshots[0], "--etcd-version", "3.6", "--out", filepath.Join(dir, "stock.db")}
	c.Changes(true, convert...)
	c.Changes(false, convert...)
	c.Changes(true, "restore", "--from", snapshots[0], "--yes")
	c.Healthy()

	dead := c.Follower()
	c.Must(dead.Kill())
	c.Until("it is missed", func(s api.Status) bool { return s.Is(api.ConditionDegraded) && s.Is(api.ConditionAvailable) })
	c.Expect(script(`eval "$("$1" env --assets admin)"; cd /; "$2" put /key `+secret), 0, "OK")
	// Without --check, another agent may answer from a cache that is a second older than the kill.
	if status := c.Etcdpivot(c.Ctx, "status", "--check").Stdout; !strings.HasPrefix(status, "Problem: "+dead.Name) || !strings.Contains(status, "\nCure:    start etcdpivot's pod or unit on "+dead.Name) {
		t.Errorf("status says\n%s", status)
	}
	doctor := script(`"$1" doctor --assets admin --support-archive support.tar.gz`)
	if c.Expect(doctor, 1); !strings.HasPrefix(doctor.Stdout, string(api.SeverityError)) {
		t.Errorf("doctor says\n%s", doctor.Stdout)
	}
	archive := script(`tar -xOzf support.tar.gz`)
	c.Expect(archive, 0, `"severity"`, `"stage": "Complete"`, `"keep": 9`, "etcd 3.", "defragment cp-")
	if strings.Contains(archive.Stdout, secret) || strings.Contains(archive.Stdout, "-----BEGIN") {
		t.Errorf("the support archive holds too much:\n%s", archive.Stdout)
	}
}
