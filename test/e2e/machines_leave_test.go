package e2e

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

func TestEveryNodeIsReplacedWithoutTheAdminBundle(t *testing.T) {
	c := start(t, sandbox.Options{Configure: with(withReplicas, foundOnNode)})
	c.healthy()
	c.seed()
	token, _ := c.token()
	c.must(os.Remove(filepath.Join(c.Admin(), "private", "ca.key")))
	var machines []*sandbox.Host
	c.unnoticed(func() {
		for i, old := range c.Nodes() {
			h := c.machine(i)
			c.expect(c.join(h, token), 0, "waits as a learner")
			c.must(h.Start())
			c.expect(c.on(old.Name, "uninstall"), 3, "is a voter", "etcdpivot leave")
			c.expect(c.on(old.Name, "leave"), 0, "can be destroyed")
			c.must(old.Kill())
			machines = append(machines, h)
		}
	})
	c.hasMembers("m-0", "m-1", "m-2")
	c.holdsSeed(machines...)

	last := c.Host("cp-3")
	key := filepath.Join(last.Assets(), "private", "backup-identity")
	c.must(os.WriteFile(key, nil, 0o600))
	c.expect(c.on(last.Name, "leave", "-o", "json"), 0, `"changed": false`)
	c.expect(c.on(last.Name, "uninstall"), 0, "Kept "+key)
	c.expect(c.on(last.Name, "uninstall"), 0, "Nothing is installed")
	equal(t, "how often it has set data aside", len(c.setAside(last)), 0)
}

func TestDeadNodeLeavesOnlyByNameAndItsNameIsUsedAgain(t *testing.T) {
	c := installed(t, withReplicas)
	c.seed()
	token, _ := c.token()
	dead, standby := c.Host("cp-3"), c.machine(1)
	c.must(errors.Join(dead.Kill(), c.join(standby, token).Err(), standby.Start()))
	c.says("cp-3 does not answer", "etcd lets m-1 join only when")
	c.expect(c.on("cp-2", "leave"), 3, "cp-3 does not answer")
	c.expect(c.on("cp-2", "leave", "cp-9"), 2, "no host of this cluster")
	c.expect(c.on("cp-2", "leave", ""), 2, "the name is empty")
	c.expect(c.on("cp-2", "leave", "cp-3"), 0)
	c.healthy()
	c.hasMembers("cp-1", "cp-2", "m-1")

	c.expect(c.join(dead, token), 3, "uninstall")
	points := []string{"uninstall-stopped", "uninstall-erasing", "uninstall-set-aside"}
	k := c.crashing(points...)
	for range points {
		c.expect(dead.Run(c.ctx, sandbox.Command{Args: []string{binary, "uninstall"}, Env: append(dead.Env(), "ETCDPIVOT_CRASH_DIR="+k.dir)}), killed)
	}
	c.expect(c.on(dead.Name, "uninstall"), 0)
	c.hasNoBundle(dead)
	equal(t, "the files with data", c.filesWithSeed(dead.DataDir()), nil)

	// Nobody waits this time, so the cluster has two voters until a machine comes.
	c.expect(c.on("cp-1", "leave"), 0)
	c.says("NodeMissing", "2 of 3 nodes have joined")
	c.expect(c.on("cp-2", "leave"), 3, "only 1 of 3")
	c.expect(c.on("cp-2", "cordon"), 3, "no quorum")
	c.must(errors.Join(c.join(dead, token).Err(), dead.Start()))
	c.healthy()

	// Enrolments outlast a restore.
	var saved struct{ Location string }
	c.must(json.Unmarshal([]byte(c.run("snapshot", "save", "--store", c.Path("by-hand"), "-o", "json")), &saved))
	c.run("restore", "--from", saved.Location, "--yes")
	c.healthy()
	c.hasMembers("cp-2", "cp-3", "m-1")
	c.holdsSeed(dead, standby)
}
