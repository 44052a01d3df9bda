package fleet

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

func TestEveryNodeIsReplacedWithoutTheAdminBundle(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{Configure: e2e.With(e2e.WithReplicas, e2e.FoundOnNode)})
	c.Healthy()
	c.Seed()
	token, _ := c.Token()
	c.Must(os.Remove(filepath.Join(c.Admin(), "private", "ca.key")))
	var machines []*sandbox.Host
	c.Unnoticed(func() {
		for i, old := range c.Nodes() {
			h := c.Machine(i)
			c.Expect(c.Join(h, token), 0, "waits as a learner")
			c.Must(h.Start())
			c.Expect(c.On(old.Name, "uninstall"), 3, "is a voter", "etcdpivot leave")
			c.Expect(c.On(old.Name, "leave"), 0, "can be destroyed")
			c.Must(old.Kill())
			machines = append(machines, h)
		}
	})
	c.HasMembers("m-0", "m-1", "m-2")
	c.HoldsSeed(machines...)

	last := c.Host("cp-3")
	key := filepath.Join(last.Assets(), "private", "backup-identity")
	c.Must(os.WriteFile(key, nil, 0o600))
	c.Expect(c.On(last.Name, "leave", "-o", "json"), 0, `"changed": false`)
	c.Expect(c.On(last.Name, "uninstall"), 0, "Kept "+key)
	c.Expect(c.On(last.Name, "uninstall"), 0, "Nothing is installed")
	e2e.Equal(t, "how often it has set data aside", len(c.SetAside(last)), 0)
}

func TestDeadNodeLeavesOnlyByNameAndItsNameIsUsedAgain(t *testing.T) {
	c := e2e.Installed(t, e2e.WithReplicas)
	c.Seed()
	token, _ := c.Token()
	dead, standby := c.Host("cp-3"), c.Machine(1)
	c.Must(errors.Join(dead.Kill(), c.Join(standby, token).Err(), standby.Start()))
	c.Says("cp-3 does not answer", "etcd lets m-1 join only when")
	c.Expect(c.On("cp-2", "leave"), 3, "cp-3 does not answer")
	c.Expect(c.On("cp-2", "leave", "cp-9"), 2, "no host of this cluster")
	c.Expect(c.On("cp-2", "leave", ""), 2, "the name is empty")
	c.Expect(c.On("cp-2", "leave", "cp-3"), 0)
	c.Healthy()
	c.HasMembers("cp-1", "cp-2", "m-1")

	c.Expect(c.Join(dead, token), 3, "uninstall")
	points := []string{"uninstall-stopped", "uninstall-erasing", "uninstall-set-aside"}
	k := c.Crashing(points...)
	for range points {
		c.Expect(dead.Run(c.Ctx, sandbox.Command{Args: []string{e2e.Binary, "uninstall"}, Env: append(dead.Env(), "ETCDPIVOT_CRASH_DIR="+k.Dir)}), e2e.Killed)
	}
	c.Expect(c.On(dead.Name, "uninstall"), 0)
	hasNoBundle(c, dead)
	e2e.Equal(t, "the files with data", c.FilesWithSeed(dead.DataDir()), nil)

	// Nobody waits this time, so the cluster has two voters until a machine comes.
	c.Expect(c.On("cp-1", "leave"), 0)
	c.Says("NodeMissing", "2 of 3 nodes have joined")
	c.Expect(c.On("cp-2", "leave"), 3, "only 1 of 3")
	c.Expect(c.On("cp-2", "cordon"), 3, "no quorum")
	c.Must(errors.Join(c.Join(dead, token).Err(), dead.Start()))
	c.Healthy()

	// Enrolments outlast a restore.
	var saved struct{ Location string }
	c.Must(json.Unmarshal([]byte(c.Run("snapshot", "save", "--store", c.Path("by-hand"), "-o", "json")), &saved))
	c.Run("restore", "--from", saved.Location, "--yes")
	c.Healthy()
	c.HasMembers("cp-2", "cp-3", "m-1")
	c.HoldsSeed(dead, standby)
}
