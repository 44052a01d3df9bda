package agent

import (
	"context"
	"errors"
	"time"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/internal/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/member"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/rpc"
	"github.com/etcdpivot/etcdpivot/pkg/internal/version"
	"github.com/etcdpivot/etcdpivot/pkg/internal/wire"
)

// memberTimeout keeps a frozen member from making its agent look silent.
const memberTimeout = time.Second

// Name is the host's name.
func (a *Agent) Name() string { return a.bundle.HostName }

// Desired is the host's copy.
func (a *Agent) Desired() plan.Desired {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.desired
}

// Record is the host's record of its member.
func (a *Agent) Record() bundle.Record {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.record
}

// Member returns the way to the running member.
func (a *Agent) Member() (rpc.Conn, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.running == nil {
		return rpc.Conn{}, fail.NotYet.Errorf("%s runs no member", a.Name())
	}
	return a.running.Conn, nil
}

func (a *Agent) editions() pki.Editions { return a.Desired().Editions() }

func (a *Agent) leads() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.state.Leads && a.phase == plan.Running
}

func (a *Agent) notify() {
	a.changed.Notify()
	a.news.Notify()
}

func (a *Agent) setPhase(phase plan.Phase, problem string) {
	a.mu.Lock()
	same := a.phase == phase && a.problem == problem && a.judged
	a.phase, a.problem, a.judged = phase, problem, true
	a.mu.Unlock()
	switch {
	case same:
		return
	case phase == plan.Blocked:
		klog.ErrorS(errors.New(problem), "This host is blocked")
	default:
		klog.InfoS("Host phase", "phase", phase, "detail", problem)
	}
	a.notify()
}

// updateRecord has the change on disk before anyone can act on it. One goroutine calls it.
func (a *Agent) updateRecord(change func(*bundle.Record)) error {
	old := a.Record()
	record := old
	if change(&record); record == old {
		return nil
	}
	if err := a.bundle.RecordFile().Write(record); err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.record = record
	return nil
}

// adopt keeps d if it is newer than the host's copy. The first that names a cluster pins it.
func (a *Agent) adopt(d plan.Desired) error {
	a.writing.Lock()
	defer a.writing.Unlock()
	// A host that lost its Desired still has the cluster in its record.
	if !d.Newer(a.Desired()) || !a.Record().Admits(d.Cluster) {
		return nil
	}
	d.Config.Default()
	if err := a.bundle.DesiredFile().Write(d); err != nil {
		return err
	}
	a.mu.Lock()
	a.desired = d
	a.mu.Unlock()
	a.backups.forgive()
	a.adopted.Notify()
	a.publisher.Wake()
	a.notify()
	// This copy is for people to read; desired.json is the one that counts.
	if err := a.bundle.WriteConfig(d.Config); err != nil {
		klog.ErrorS(err, "Cannot update cluster.yaml")
	}
	return nil
}

// Report says what the host has now.
func (a *Agent) Report(ctx context.Context, req wire.ReportRequest) (plan.Report, error) {
	if req.Leading {
		a.publisher.Renew()
	}
	r := plan.Report{Name: a.Name(), Version: version.Version, DataDir: a.dir().Data}
	if etcd, err := a.Member(); err == nil {
		ctx, cancel := context.WithTimeout(ctx, memberTimeout)
		defer cancel()
		if m, err := member.Report.Call(ctx, etcd, rpc.None{}); err == nil {
			r.Member = &m
		} else {
			r.Notes = append(r.Notes, "its member does not answer")
		}
	}
	if a.opts.Pod != nil {
		r.Pod = a.opts.Pod.State()
	}
	r.Publisher, r.Failures, r.Clock = a.publisher.State(), a.loop.Failures(), fault.Now()

	a.mu.Lock()
	defer a.mu.Unlock()
	if req.Leading {
		a.polledAt = time.Now()
	}
	r.Address, r.Desired, r.MemberID, r.Phase, r.Problem = a.address, a.desired, a.record.MemberID, a.phase, a.problem
	if r.Backup = a.backups.report(a.desired.Config.Backup.Schedule); a.superseded() {
		r.Member = nil
	}
	r.HasData = a.hasData || a.running != nil
	r.Notes = append(r.Notes, a.upkeep...)
	return r, nil
}
