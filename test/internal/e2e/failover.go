package e2e

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

// WritingOnce has eight clients write new keys during disrupt. It fails if a write fails, or is applied twice.
func (c *Cluster) WritingOnce(client *clientv3.Client, disrupt func()) {
	c.T.Helper()
	prefix, errs := c.T.TempDir(), make([]error, 8)
	var written atomic.Int64
	var stop atomic.Bool
	var writing sync.WaitGroup
	defer writing.Wait()
	defer stop.Store(true)
	for i := range errs {
		writing.Go(func() {
			for n := 0; !stop.Load() && errs[i] == nil; n++ {
				if _, errs[i] = client.Put(c.Ctx, fmt.Sprint(prefix, i, "-", n), "value"); errs[i] != nil {
					stop.Store(true)
				}
				written.Add(1)
				time.Sleep(10 * time.Millisecond)
			}
		})
	}
	awaitWrites := func() {
		for goal := written.Load() + 50; written.Load() < goal && !stop.Load(); {
			time.Sleep(10 * time.Millisecond)
		}
	}
	awaitWrites()
	disrupt()
	awaitWrites()
	stop.Store(true)
	writing.Wait()
	c.Must(errors.Join(errs...))
	stored, err := client.Get(c.Ctx, prefix, clientv3.WithPrefix())
	c.Must(err)
	var applied int64
	for _, kv := range stored.Kvs {
		applied += kv.Version
	}
	Equal(c.T, "keys, and writes applied", [2]int64{stored.Count, applied}, [2]int64{written.Load(), written.Load()})
}

func (c *Cluster) RaftStatus(client *clientv3.Client) *clientv3.StatusResponse {
	c.T.Helper()
	status, err := client.Status(c.Ctx, client.Endpoints()[0])
	c.Must(err)
	return status
}

// ViaGatewayOn runs a gateway on that node, and returns a client beside it.
func (c *Cluster) ViaGatewayOn(h *sandbox.Host) *clientv3.Client {
	c.T.Helper()
	c.StartGatewayOn(h)
	return c.ClientOfGatewayOn(h)
}

// StartGatewayOn runs a gateway on that node, under the name gateway-NODE.
func (c *Cluster) StartGatewayOn(h *sandbox.Host) {
	c.T.Helper()
	_, err := h.Spawn(sandbox.Command{Name: "gateway-" + h.Name, Args: []string{Binary, "gateway"}, Env: h.Env()})
	c.Must(err)
	c.LogSays("gateway-"+h.Name, "A member is usable")
}

// ClientOfGatewayOn returns a client of the gateway that runs on that node.
func (c *Cluster) ClientOfGatewayOn(h *sandbox.Host) *clientv3.Client {
	c.T.Helper()
	config, err := c.ClientTLS()
	c.Must(err)
	dial := grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) { return h.Dial(ctx, "tcp", address) })
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{"https://127.0.0.1:2378"}, TLS: config, DialOptions: []grpc.DialOption{dial}, Logger: zap.NewNop()})
	c.Must(err)
	c.T.Cleanup(func() { _ = client.Close() })
	return client
}

// AnsweredBy waits until that member answers the client, or with want false until another does.
func (c *Cluster) AnsweredBy(client *clientv3.Client, id api.ID, want bool) {
	c.T.Helper()
	c.Eventually(func() error {
		reply, err := client.Get(c.Ctx, "/key")
		if err == nil && (api.ID(reply.Header.MemberId) == id) != want {
			err = fmt.Errorf("member %x answers", reply.Header.MemberId)
		}
		return err
	})
}
