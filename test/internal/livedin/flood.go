package livedin

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

// Heavy is a costly request, for a flood. Send is given the number of the flood's client.
type Heavy struct {
	Kind Kind
	Send func(ctx context.Context, client *clientv3.Client, number int) error
}

// LargeRanges reads that much in one reply, or all live data if there is less.
func (d *Database) LargeRanges(size api.Size) Heavy {
	from := "/registry/"
	if mark := max(int(size/api.MiB), 1) - 1; mark < len(d.Marks) {
		from = d.Marks[mark]
	}
	return ranges(LargeRange, from, "/registry/", 0)
}

// AllOf reads every key of a prefix in one reply.
func AllOf(prefix string) Heavy { return ranges(LargeRange, prefix, prefix, 0) }

// FirstPages reads the first 500 keys of a prefix, for which stock etcd counts them all.
func FirstPages(prefix string) Heavy { return ranges(FirstPage, prefix, prefix, 500) }

func ranges(kind Kind, from, prefix string, limit int64) Heavy {
	return Heavy{kind, func(ctx context.Context, client *clientv3.Client, _ int) error {
		request := &pb.RangeRequest{Key: []byte(from), RangeEnd: []byte(clientv3.GetPrefixRangeEnd(prefix)), Limit: limit}
		_, err := clientv3.RetryKVClient(client).Range(ctx, request, grpc.WaitForReady(true),
			grpc.MaxCallRecvMsgSize(math.MaxInt32), grpc.ForceCodecV2(discarding{encoding.GetCodecV2(proto.Name)}))
		return err
	}}
}

// discarding does not decode replies. A flood's clients share the machine with the members, and should take little of it.
type discarding struct{ encoding.CodecV2 }

func (discarding) Unmarshal(mem.BufferSlice, any) error { return nil }

// LargeWrites puts 1 MiB into a key of each client's own. Nothing compacts that history, so the database grows.
func LargeWrites() Heavy {
	value := string(noise(rand.New(rand.NewPCG(0, 0)), int(api.MiB)))
	return Heavy{LargeWrite, func(ctx context.Context, client *clientv3.Client, number int) error {
		_, err := client.Put(ctx, fmt.Sprint("/flood/", number), value)
		return err
	}}
}

// Flood is clients that each repeat a request as soon as it has been answered.
type Flood struct {
	recorder
	stop, abandon context.CancelFunc
	running       sync.WaitGroup
}

// StartFlood starts a flood, which runs until Stop, Abandon or the end of ctx. A client may be given several times.
func StartFlood(ctx context.Context, heavy Heavy, clients ...*clientv3.Client) *Flood {
	f := &Flood{}
	ctx, f.abandon = context.WithCancel(ctx)
	var running context.Context
	running, f.stop = context.WithCancel(ctx)
	for number, client := range clients {
		f.running.Go(func() {
			for running.Err() == nil {
				// This is kube-apiserver's limit for a request.
				attempt, cancel := context.WithTimeout(ctx, time.Minute)
				began := time.Now()
				err := heavy.Send(attempt, client, number)
				cancel()
				if ctx.Err() != nil {
					return
				}
				f.record(heavy.Kind, began, err)
				if err != nil {
					time.Sleep(100 * time.Millisecond)
				}
			}
		})
	}
	return f
}

// Stop lets the requests under way finish.
func (f *Flood) Stop() Report {
	f.stop()
	f.running.Wait()
	return f.Abandon()
}

// Abandon cancels the requests under way, and leaves them out of the report.
func (f *Flood) Abandon() Report {
	f.abandon()
	f.running.Wait()
	return f.Report()
}
