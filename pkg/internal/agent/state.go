package agent

import (
	"context"
	"errors"
	"time"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
	"github.com/etcdpivot/etcdpivot/pkg/internal/version"
)

// Name is the host's name.
func (a *Agent) Name() string { return a.bundle.HostName }

// State is the host's copy.
func (a *Agent) State() state.ClusterState {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.desired
}

// Record is the host's record of its member.
func (a *Agent) Record() state.Record {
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

func (a *Agent) issuerGenerations() pki.IssuerGenerations { return a.State().IssuerGenerations() }

func (a *Agent) leads() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.memberState.Leads && a.phase == state.Running
}

func (a *Agent) notify() {
	a.changed.Notify()
	a.clusterChanged.Notify()
}

func (a *Agent) setPhase(phase state.Phase, problem string) {
	a.mu.Lock()
	same := a.phase == phase && a.problem == problem && a.judged
	a.phase, a.problem, a.judged = phase, problem, true
	a.mu.Unlock()
	switch {
	case same:
		return
	case phase == state.Blocked:
		klog.ErrorS(errors.New(problem), "This host is blocked")
	default:
		klog.InfoS("Host phase", "phase", phase, "detail", problem)
	}
	a.notify()
}

// adopt puts d in force if it is newer than the host's copy. The first that names a cluster pins it.
// A host that cannot write it down still runs by it, and says so in its report.
func (a *Agent) adopt(d state.ClusterState) {
	a.adopting.Lock()
	defer a.adopting.Unlock()
	if a.admits(d) {
		d.Config.Default()
		a.save(d)
		a.putInForce(d)
	}
}

// admits looks at the record too, since a host that lost its cluster state still has the cluster there.
func (a *Agent) admits(d state.ClusterState) bool {
	return d.Newer(a.State()) && a.Record().Admits(d.Cluster)
}

func (a *Agent) putInForce(d state.ClusterState) {
	a.mu.Lock()
	a.desired = d
	a.mu.Unlock()
	a.backups.forgive()
	a.adopted.Notify()
	a.publisher.Wake()
	a.notify()
}

// Report says what the host has now.
func (a *Agent) Report(ctx context.Context, req state.ReportRequest) (state.Report, error) {
	if req.Leading {
		a.publisher.Renew()
	}
	r := state.Report{Name: a.Name(), Version: version.Version, DataDir: a.dir().Data}
	if etcd, err := a.Member(); err == nil {
		ctx, cancel := context.WithTimeout(ctx, a.State().Timing().MemberReport())
		defer cancel()
		if m, err := process.Report.Call(ctx, etcd, rpc.None{}); err == nil {
			r.Member = &m
		} else {
			r.Notes = append(r.Notes, "its member does not answer")
		}
	}
	if a.opts.Pod != nil {
		r.Pod = a.opts.Pod.Report()
	}
	r.Publisher, r.Failures, r.Clock = a.publisher.State(), a.loop.Failures(), fault.Now()
	r.Maintenance, r.LinkFaults = a.loop.Maintenance(), a.links.faults()

	a.mu.Lock()
	defer a.mu.Unlock()
	if req.Leading {
		a.polledAt = time.Now()
	}
	r.Address, r.State, r.MemberID, r.Phase, r.Problem = a.address, a.desired, a.record.MemberID, a.phase, a.problem
	if r.Terminating = a.terminating; a.desired.Newer(a.saved) {
		r.State, r.Unsaved = a.saved, new(a.desired)
	}
	if a.unwritable != "" {
		r.Notes = append(r.Notes, a.unwritable)
	}
	if r.Backup = a.backups.report(a.desired.Config.Backup.Schedule); a.superseded() {
		r.Member = nil
	}
	r.HasData = a.hasData || a.running != nil
	r.Notes = append(r.Notes, a.upkeep...)
	return r, nil
}
