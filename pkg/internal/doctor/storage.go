package doctor

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/host"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/survey"
)

const (
	// fsyncLimit is etcd's recommended limit for the 99th percentile.
	fsyncLimit   = 10 * time.Millisecond
	fsyncSamples = 100
	// fsyncBudget keeps the check short on a slow disk.
	fsyncBudget = 2 * time.Second
)

func (h Host) checkData(ctx context.Context, f *findings) {

	if r := h.Agent; r != nil {
		if r.Phase == state.Blocked {
			f.fail(problem.Reported(r.Obstacle))
		} else {
			f.ok("%s is in the agent's care, whose phase is %s", h.Dir.Data, r.Phase)
		}
		return
	}
	facts := host.Facts{Name: h.Bundle.HostName, State: h.Bundle.State, Record: h.record, Dir: h.Dir.Inspect()}
	facts.SetAsideLabel, _, _ = h.Bundle.SetAsideFile().Read()
	switch v := host.Decide(survey.Hosts(ctx, facts, h.Client, h.Join)); v.Action {
	case host.Refuse:
		f.fail(problem.HostBlocked.Of(v.Why))
	case host.Wait:
		f.warn(problem.AwaitsOtherHosts.Of(v.Why))
	default:
		f.ok("the verdict is to %s: %s", v.Action, v.Why)
	}
}

func (h Host) checkSpace(_ context.Context, f *findings) {
	var used api.Size
	if info, err := os.Stat(h.Dir.DB()); err == nil {
		used = api.Size(info.Size())
	}
	for _, root := range h.Dir.Roots() {
		// The database may grow to its quota, and a defragmentation copies it.
		want := 4 * datadir.MinFree
		if root == h.Dir.Data {
			want += max(2*h.Bundle.Config().Storage.Quota-used, 0)
		}
		switch free, err := datadir.Free(root); {
		case err != nil:
			f.fail(problem.DiskUnusable.New("%s: %w", root, err))
		case free < datadir.MinFree:
			f.fail(problem.DiskFull.New("%s has %s free, and etcd stops when its disk is full", root, free).Hinting(h.Dir.SetAsideRoomOn(root).Hint()))
		case free < want:
			small := problem.DiskTooSmall.New("%s has %s free, and a full database with its copy would take %s", root, free, want)
			f.warn(small.Hinting(h.Dir.SetAsideRoomOn(root).Hint()))
		default:
			f.ok("%s has %s free", root, free)
		}
	}
}

func (h Host) checkFsync(_ context.Context, f *findings) {
	roots := h.Dir.Roots()
	dir := datadir.NearestExisting(roots[len(roots)-1])
	switch p99, err := measureFsync(dir); {
	case err != nil:
		f.fail(problem.DiskUnusable.New("cannot write in %s: %w", dir, err))
	case p99 > fsyncLimit:
		f.warn(problem.SlowFsync.New("the 99th percentile in %s is %s, and etcd wants under %s", dir, p99, fsyncLimit))
	default:
		f.ok("the 99th percentile in %s is %s", dir, p99)
	}
}

// measureFsync appends and syncs records of the size that etcd's log typically has.
func measureFsync(dir string) (p99 time.Duration, err error) {
	file, err := os.CreateTemp(dir, ".etcdpivot-doctor-")
	if err != nil {
		return 0, err
	}
	defer file.Close()
	if err := os.Remove(file.Name()); err != nil {
		return 0, err
	}
	var samples []time.Duration
	for start := time.Now(); len(samples) < fsyncSamples && time.Since(start) < fsyncBudget; {
		began := time.Now()
		_, err := file.Write(make([]byte, 2300))
		if err = errors.Join(err, file.Sync()); err != nil {
			return 0, err
		}
		samples = append(samples, time.Since(began))
	}
	slices.Sort(samples)
	return samples[(len(samples)-1)*99/100].Round(10 * time.Microsecond), nil
}
