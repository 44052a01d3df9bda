package member

import (
	"context"
	"slices"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/pace"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/quorum"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

// followPace samples the member's disk and links, and compares them with those of the other voters.
func (m *member) followPace(ctx context.Context) {
	disk := pace.NewDisk()
	for wake.Sleep(ctx, pace.Interval) {
		sample, before := disk.Sample(), m.pace.WhySlow()
		others := slices.DeleteFunc(m.members(), func(v state.Member) bool { return v.Learner || v.ID == api.ID(m.etcd.MemberID()) })
		quorum := quorum.Majority(len(others) + 1)
		peers, trips := askPace(ctx, m.peers, others)
		if quorum > 1 && len(trips) >= quorum-1 {
			sample.Links = trips[quorum-2]
		}
		if m.openPort() == nil || m.clients.Queue() != nil {
			// Catching up and defragmenting keep the disk busy on purpose. A flood would follow its clients to the next member.
			sample = pace.Sample{}
		}
		m.pace.Add(sample, peers, quorum)
		if m.pace.WhySlow() != before {
			klog.InfoS("The member's pace has changed", "slow", before == "", "cause", m.pace.WhySlow())
			m.changed.Notify()
		}
	}
}

// askPace returns the answers, and how long they took, the fastest first.
func askPace(ctx context.Context, client *agentapi.Client, members []state.Member) (peers []state.Pace, trips []time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, 2*pace.Interval)
	defer cancel()
	var mu sync.Mutex
	var asking sync.WaitGroup
	for _, member := range members {
		asking.Go(func() {
			began := time.Now()
			if theirs, err := agentapi.Pace.Call(ctx, client.ToAny(member.Address.String()), rpc.None{}); err == nil {
				took := time.Since(began)
				mu.Lock()
				defer mu.Unlock()
				peers, trips = append(peers, theirs), append(trips, took)
			}
		})
	}
	asking.Wait()
	slices.Sort(trips)
	return peers, trips
}
