package e2e

import (
	"crypto/rand"
	"errors"
	"fmt"
	"strings"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

func Quota(size api.Size) func(*api.Cluster) {
	return func(cfg *api.Cluster) { cfg.Storage.Quota = size }
}

func Noise(size api.Size) []byte {
	data := make([]byte, size)
	_, _ = rand.Read(data)
	return data
}

// Bloat leaves that much history behind, and no key.
func (c *Cluster) Bloat(size api.Size) {
	c.T.Helper()
	client := c.EtcdOf()
	for range size / api.MiB {
		_, err := client.Put(c.Ctx, "/bloat", string(Noise(api.MiB)))
		c.Must(err)
	}
	_, err := client.Delete(c.Ctx, "/bloat")
	c.Must(err)
}

// Churn adds 1 MiB of history, in small values. bbolt keeps up to four values of any size in a leaf, and the next write
// copies that leaf. With large values, the copy alone would fill the smallest quota again just after its alarm is lifted.
func (c *Cluster) Churn(client *clientv3.Client) error {
	const valueSize = 64 * api.KiB
	var puts []clientv3.Op
	for i := range int(api.MiB / valueSize) {
		puts = append(puts, clientv3.OpPut(fmt.Sprint("/churn/", i), string(Noise(valueSize))))
	}
	_, err := client.Txn(c.Ctx).Then(puts...).Commit()
	return err
}

func (c *Cluster) ChurnUntilFull() {
	client := c.EtcdOf()
	for err := error(nil); !errors.Is(err, rpctypes.ErrNoSpace) && c.Ctx.Err() == nil; {
		err = c.Churn(client)
	}
}

func (c *Cluster) CompactByHand() {
	c.T.Helper()
	resp, err := c.EtcdOf().Get(c.Ctx, "/")
	c.Must(err)
	_, err = c.EtcdOf().Compact(c.Ctx, resp.Header.Revision)
	c.Must(err)
}

func (c *Cluster) FillWithLiveData() {
	c.T.Helper()
	client := c.EtcdOf()
	c.Eventually(func() error {
		_, _ = client.Put(c.Ctx, "/registry/example.io/widgets/default/"+rand.Text(), string(Noise(512*api.KiB)))
		if status, _ := c.Status(c.Ctx); !strings.Contains(status.WaitingFor, "that is live data") {
			return fmt.Errorf("the quota is not full: %+v", status)
		}
		return nil
	})
}
