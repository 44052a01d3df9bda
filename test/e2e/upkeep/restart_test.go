package upkeep

import (
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"go.etcd.io/etcd/server/v3/storage/datadir"
	"golang.org/x/sync/errgroup"

	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

func TestAShortRestartNeedsNoCopyOfTheDatabase(t *testing.T) {
	c := e2e.Installed(t)
	// The leader that takes over has never heard from the member that is away.
	away := c.Leader()
	c.Must(away.Kill())
	others := c.NodesBut(away)
	c.Eventually(func() error {
		if !c.TakesWrite(others[0], time.Second) || !c.TakesWrite(others[1], time.Second) {
			return errors.New("there is no new leader")
		}
		return nil
	})
	before, err := os.Stat(datadir.ToBackendFileName(away.DataDir()))
	c.Must(err)

	client := c.EtcdOf(others...)
	var writing errgroup.Group
	writing.SetLimit(32)
	for n := range 6000 {
		writing.Go(func() error {
			_, err := client.Put(c.Ctx, fmt.Sprint("/missed/", n), "value")
			return err
		})
	}
	c.Must(writing.Wait())
	c.Must(away.Start())
	c.Healthy()
	after, err := os.Stat(datadir.ToBackendFileName(away.DataDir()))
	c.Must(err)
	e2e.Equal(t, "whether the member has the same file", os.SameFile(before, after), true)
}
