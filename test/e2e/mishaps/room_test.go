package mishaps

import (
	"path/filepath"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

func TestSnapshotSaveLeavesTheMemberItsRoom(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: 1, HoldAt: api.StageStartBootstrap, Configure: e2e.With(e2e.FoundOnNode, e2e.WithoutSchedule)})
	h := c.Host("cp-1")
	c.Shell(h, `mkdir -p "$0"; mount -t tmpfs -o size=1g,mode=700 none "$0"`)
	c.Must(c.Resume(c.Ctx))
	c.Healthy()
	save := []string{"snapshot", "save", "--store", filepath.Join(h.DataDir(), "backups")}
	c.Expect(c.On(h.Name, save...), 0, "Saved")

	c.Shell(h, `mount -o remount,size=200m "$0"`)
	c.Expect(c.On(h.Name, save...), 1, "none was pruned", h.DataDir(), "another disk")
	// The admin bundle is no host's, so only the agents can say where the data is.
	c.Expect(h.Run(c.Ctx, sandbox.Command{Args: append([]string{e2e.Binary, "--assets", c.Admin()}, save...)}), 1, "another disk")
}
