package e2e

import (
	"path/filepath"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

func TestSnapshotSaveLeavesTheMemberItsRoom(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, Nodes: 1, HoldAt: api.StageStartBootstrap, Configure: with(foundOnNode, withoutSchedule)})
	h := c.Host("cp-1")
	c.shell(h, `mkdir -p "$0"; mount -t tmpfs -o size=1g,mode=700 none "$0"`)
	c.must(c.Resume(c.ctx))
	c.healthy()
	save := []string{"snapshot", "save", "--store", filepath.Join(h.DataDir(), "backups")}
	c.expect(c.on(h.Name, save...), 0, "Saved")

	c.shell(h, `mount -o remount,size=200m "$0"`)
	c.expect(c.on(h.Name, save...), 1, "none was pruned", h.DataDir(), "another disk")
	// The admin bundle is no host's, so only the agents can say where the data is.
	c.expect(h.Run(c.ctx, sandbox.Command{Args: append([]string{binary, "--assets", c.Admin()}, save...)}), 1, "another disk")
}
