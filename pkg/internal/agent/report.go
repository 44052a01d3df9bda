package agent

import (
	"context"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
	"github.com/etcdpivot/etcdpivot/pkg/internal/version"
)

// Name is the host's name.
func (a *Agent) Name() string { return a.store.Name() }

// State is the cluster state that the host runs by.
func (a *Agent) State() state.ClusterState { return a.store.State() }

// Member returns the connection to the running member.
func (a *Agent) Member() (rpc.Conn, error) { return a.supervisor.Member() }

func (a *Agent) check(id pki.Identity) error { return pki.AccessOf(a.State()).Check(id) }

func (a *Agent) hasQuorum(ctx context.Context) bool {
	r, _ := a.Report(ctx, state.ReportRequest{})
	return r.Member != nil && r.Member.Fresh
}

// Report collects what each component knows now.
func (a *Agent) Report(ctx context.Context, req state.ReportRequest) (state.Report, error) {
	r := state.Report{Version: version.Version, Level: state.CurrentLevel}
	var problems []problem.Problem
	if etcd, err := a.Member(); err == nil {
		ctx, cancel := context.WithTimeout(ctx, a.State().Timing().MemberReport())
		defer cancel()
		if m, err := process.Report.Call(ctx, etcd, rpc.None{}); err == nil {
			r.Member = &m
			for _, note := range m.Notes {
				problems = append(problems, problem.ExtraAddressUnbound.New("%s", note))
			}
		} else {
			problems = append(problems, problem.HostUnresponsive.On(a.Name(), "its member does not answer").Brief())
		}
	}
	if a.opts.Pod != nil {
		r.Pod = a.opts.Pod.Report()
	}
	r.Publisher, r.Failures, r.Clock = a.publisher.State(), a.loop.Failures(), fault.Now()
	r.Maintenance, r.LinkFaults = a.loop.Maintenance(), a.links.Faults()
	r.Archive, r.Drill = a.archive.Report(), a.drills.Report()
	r.Address, _ = a.address.Current()
	// The phase is read after the cluster state. A restore takes a host that has its state and is Blocked to have stopped.
	a.store.Describe(&r)
	// So are the backups: a host whose state says that it leaves must say whether its snapshots have been copied.
	r.Backup = a.backups.Report()
	s := a.supervisor.Status()
	r.Phase, r.Terminating, r.HasData = s.Phase, s.Terminating, s.HasData
	r.Obstacle, r.Problem = s.Obstacle, s.Problem
	for _, notice := range a.supervisor.Notices() {
		problems = append(problems, problem.DataSetAside.New("%s", notice))
	}
	for _, p := range slices.Concat(a.certs.Problems(), problems) {
		r.AddProblem(p)
	}
	r.Trust = a.certs.Trust()
	r.SetAside = a.supervisor.SetAside()
	r.Replaced, r.Uses = a.certs.Replaced(), a.usage.Report(a.State().Retiring(), nil)
	if req.Leading {
		a.publisher.Renew()
		a.announcer.Polled()
	}
	return r, nil
}

func (a *Agent) observe(ctx context.Context) view.Observation {
	return a.observer.Observe(ctx, state.ReportRequest{})
}

// Status is the cluster as this host sees it.
func (a *Agent) Status(ctx context.Context) (api.Status, error) {
	return a.statusAsOf(ctx, state.StatusRequest{})
}

func (a *Agent) statusAsOf(ctx context.Context, req state.StatusRequest) (api.Status, error) {
	if !a.supervisor.Status().Decided {
		return api.Status{}, a.status.Starting()
	}
	return a.status.Get(ctx, req.Fresh)
}

func (a *Agent) announce(ctx context.Context, to agentapi.Contact, message state.Announcement) (state.ClusterState, error) {
	theirs, err := agentapi.Announce.Call(ctx, a.client.Via(to), message)
	if fail.Stale.Is(err) {
		a.certs.ReplaceRefusedLeaves()
	}
	return theirs, err
}

// hear answers with the host's cluster state, which is how a host that was off learns the newest config.
func (a *Agent) hear(ctx context.Context, message state.Announcement) (state.ClusterState, error) {
	from := agentapi.CallerOf(ctx).Host
	if from != "" && (from != a.Name() || message.Address != a.store.Record().Address) {
		a.observer.NoteAnnouncement(from, message)
		a.clusterChanged.Notify()
	}
	return a.State(), nil
}

// observed receives each observation of the controller.
func (a *Agent) observed(o view.Observation, epoch wake.Epoch, began time.Time) {
	a.status.Put(o, epoch, began)
	if a.store.Facts().ReplacedBy(o.State) {
		a.store.Adopt(o.State)
	}
}
