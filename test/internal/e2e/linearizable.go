package e2e

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/anishathalye/porcupine"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// call is a read of a key, or a write if value is set. Each value is written once.
type call struct{ key, value string }

var RegisterKeys = []string{"/a", "/b", "/c"}

var registers = porcupine.Model{
	Partition: func(history []porcupine.Operation) [][]porcupine.Operation {
		byKey := map[string][]porcupine.Operation{}
		for _, op := range history {
			key := op.Input.(call).key
			byKey[key] = append(byKey[key], op)
		}
		return slices.Collect(maps.Values(byKey))
	},
	Init: func() any { return "" },
	Step: func(state, input, output any) (bool, any) {
		if value := input.(call).value; value != "" {
			return true, value
		}
		return state == output, state
	},
}

// history records what concurrent clients ask and are told.
type history struct {
	began time.Time
	mu    sync.Mutex
	ops   []porcupine.Operation
	// unknown holds the writes that failed, and so may take effect at any later time, or never.
	unknown []porcupine.Operation
}

func (h *history) do(ctx context.Context, client *clientv3.Client, input call) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	op := porcupine.Operation{Input: input, Output: "", Call: int64(time.Since(h.began))}
	var err error
	if input.value != "" {
		_, err = client.Put(ctx, input.key, input.value)
	} else if resp, getErr := client.Get(ctx, input.key); getErr != nil {
		return getErr
	} else if len(resp.Kvs) > 0 {
		op.Output = string(resp.Kvs[0].Value)
	}
	op.Return = int64(time.Since(h.began))
	h.mu.Lock()
	defer h.mu.Unlock()
	if err != nil {
		op.Return = math.MaxInt64
		h.unknown = append(h.unknown, op)
	} else {
		h.ops = append(h.ops, op)
	}
	return err
}

func (h *history) hasWrite() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !slices.ContainsFunc(h.ops, func(op porcupine.Operation) bool { return op.Input.(call).value != "" }) {
		return errors.New("no write has been acknowledged")
	}
	return nil
}

func (h *history) linearizable() bool {
	// A failed write that nobody read can go last of all. Leaving it out spares an exponential search.
	unseen := func(write porcupine.Operation) bool {
		return !slices.ContainsFunc(h.ops, func(read porcupine.Operation) bool { return read.Output == write.Input.(call).value })
	}
	return porcupine.CheckOperations(registers, slices.Concat(h.ops, slices.DeleteFunc(slices.Clone(h.unknown), unseen)))
}

// Linearizably runs disrupt beside clients of the gateway and of each host, and checks their history.
func (c *Cluster) Linearizably(disrupt func()) (operations int) {
	c.T.Helper()
	return c.LinearizablyEvery(10*time.Millisecond, disrupt)
}

// LinearizablyEvery has each client make a call that often.
func (c *Cluster) LinearizablyEvery(interval time.Duration, disrupt func()) (operations int) {
	c.T.Helper()
	h, keys := &history{began: time.Now()}, RegisterKeys
	clients := []*clientv3.Client{c.EtcdOf(), c.EtcdOf()}
	for _, host := range c.Config().Hosts() {
		clients = append(clients, c.EtcdOf(c.Host(host.Name)))
	}
	ctx, stop := context.WithCancel(c.Ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	for i, client := range clients {
		running.Go(func() {
			pace := time.NewTicker(interval)
			defer pace.Stop()
			for n := 0; ctx.Err() == nil; n++ {
				input := call{key: keys[rand.N(len(keys))]}
				if rand.N(2) == 0 {
					input.value = fmt.Sprint(i, "-", n)
				}
				_ = h.do(ctx, client, input)
				<-pace.C
			}
		})
	}
	disrupt()
	// A disruption can be over before any client has connected, and an empty history proves nothing.
	c.Eventually(h.hasWrite)
	stop()
	running.Wait()
	for _, key := range keys {
		c.Eventually(func() error { return h.do(c.Ctx, clients[0], call{key: key}) })
	}
	if !h.linearizable() {
		c.T.Fatalf("the history of %d operations is not linearizable", len(h.ops))
	}
	return len(h.ops)
}
