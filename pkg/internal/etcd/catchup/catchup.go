// Package catchup has the leader keep the log entries that a member has missed, within a budget of bytes. etcd keeps
// 5,000 entries whatever their size, and sends the whole database to a member that needs an older one.
package catchup

import (
	"context"
	"expvar"
	"slices"
	"time"

	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/tracker"

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/pace"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/memory"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
)

const (
	// maxBudget lasts for minutes of a busy cluster's writes. The budget is less if the member has little memory.
	maxBudget, memoryDivisor = 256 << 20, 8
	// entryOverhead is what an entry takes in memory beside its data.
	entryOverhead = 256
	// interval is short enough that etcd's own 5,000 entries outlast it.
	interval = 100 * time.Millisecond
	// A lag counts in steps of so many entries, so that members that keep up cause no change.
	lagStep = 1000
	// markGap is the cost between two marks, and so how much of the budget may go unused.
	markGap = 1 << 20
)

// Keeper decides how many entries one etcd keeps. Its zero value is ready for use.
type Keeper struct {
	setting setting
	marks   marks
}

// Run returns when ctx ends. The etcd must be the last that this process has started, and have the keeper's Logger.
func (k *Keeper) Run(ctx context.Context, etcd *etcdserver.EtcdServer) {
	k.run(ctx, etcd, func() int64 { return min(maxBudget, memory.Budget()/memoryDivisor) })
}

func (k *Keeper) run(ctx context.Context, etcd *etcdserver.EtcdServer, budget func() int64) {
	logged := pace.LoggedBytes()
	for seen := uint64(0); wake.Sleep(ctx, interval); {
		if index := etcd.CommittedIndex(); index != seen {
			seen = index
			k.follow(etcd, raftStatus(), mark{index, logged() + entryOverhead*int64(index)}, budget())
		}
	}
}

// raftStatus reads the variable that etcd publishes. Only a leader's status has the progress of the members.
func raftStatus() (status raft.Status) {
	if published, ok := expvar.Get("raft.status").(expvar.Func); ok {
		status, _ = published.Value().(raft.Status)
	}
	return status
}

// follow keeps what etcd would, and further back what any member lacks that the budget can bring up to date.
func (k *Keeper) follow(etcd *etcdserver.EtcdServer, status raft.Status, now mark, budget int64) {
	k.marks = k.marks.add(now, budget)
	var lag uint64
	for _, member := range status.Progress {
		if has := position(member); has >= k.marks[0].index && has < now.index {
			lag = max(lag, now.index-has)
		}
	}
	k.setting.request(etcd, lag/lagStep*lagStep)
}

// position is the last entry that a member is thought to have. A new leader has no Match for one that is away.
func position(member tracker.Progress) uint64 {
	if member.State == tracker.StateReplicate {
		return member.Match
	}
	return member.Next - 1
}

// mark is a place in the log, with the cost in bytes of all entries up to there.
type mark struct {
	index uint64
	cost  int64
}

// marks begin at the oldest place from which the log fits the budget.
type marks []mark

func (m marks) add(now mark, budget int64) marks {
	if len(m) == 0 {
		// Of the entries from before the start, etcd has only loaded as many as stock etcd would.
		return marks{{0, now.cost}}
	}
	m = slices.DeleteFunc(m, func(old mark) bool { return now.cost-old.cost > budget })
	if len(m) == 0 || now.cost-m[len(m)-1].cost >= markGap {
		m = append(m, now)
	}
	return m
}
