package controller

import (
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
)

// resync is the longest time between observations. It is how a host that dies without an announcement is noticed.
const resync = time.Second

// Config is what a Loop works with.
type Config struct {
	Observer *Observer
	// ClusterChanged signals a change on any host.
	ClusterChanged *wake.Signal
	// Leads reports whether the host's member is the raft leader, as far as is known without asking.
	Leads func() bool
	// Observed receives each observation, with the epoch of ClusterChanged and the time from just before it began.
	Observed func(view.Observation, wake.Epoch, time.Time)
	// Stepped is called after each step that changed something.
	Stepped func()
	Metrics prometheus.Registerer
}

// Loop takes one step at a time for as long as its host leads.
type Loop struct {
	cfg         Config
	host        Host
	client      *agentapi.Client
	failures    failures
	maintenance maintenance
	journal     *journal
	steps       *prometheus.HistogramVec

	// stepping is held from an observation to the end of the step decided on it.
	stepping sync.Mutex
	// resigning cuts the step under way short, for a leader that must hand over now.
	resigning wake.Signal
	// lastSentVersion is the last version sent. It need not be saved, because after a restart this host can lead only in a later term.
	lastSentVersion uint64
}

// NewLoop returns a loop that is ready to Run.
func NewLoop(cfg Config) *Loop {
	l := &Loop{cfg: cfg, host: cfg.Observer.host, client: cfg.Observer.client}
	l.journal = newJournal(l.host, l.client)
	l.steps = promauto.With(cfg.Metrics).NewHistogramVec(prometheus.HistogramOpts{
		Name: "etcdpivot_step_duration_seconds", Help: "Steps that this host took as the leader, by kind and result.",
		Buckets: prometheus.ExponentialBuckets(0.005, 4, 9),
	}, []string{"step", "result"})
	return l
}

// Failures lists the steps that have failed recently, for the host's report.
func (l *Loop) Failures() []state.Failure { return l.failures.recent() }

// Maintenance names the host that this one has taken out of service, for the host's report.
func (l *Loop) Maintenance() state.Maintenance { return l.maintenance.current() }

// Run returns when ctx ends.
func (l *Loop) Run(ctx context.Context) {
	var journal sync.WaitGroup
	defer journal.Wait()
	journal.Go(func() { l.journal.run(ctx) })
	for ctx.Err() == nil {
		epoch := l.cfg.ClusterChanged.Epoch()
		if !l.cfg.Leads() || !l.step(ctx, epoch) {
			l.cfg.ClusterChanged.Wait(ctx, epoch, l.failures.untilRetry(resync))
		}
	}
}

// step reports whether it attempted a step. If so, the loop observes the cluster again at once.
func (l *Loop) step(ctx context.Context, epoch wake.Epoch) bool {
	l.stepping.Lock()
	defer l.stepping.Unlock()
	ctx, cancel := l.resigning.Until(ctx, l.resigning.Epoch())
	defer cancel()
	began := time.Now()
	o, err := l.observeAsLeader(ctx)
	if ctx.Err() != nil {
		return false
	}
	l.maintenance.review(o)
	l.cfg.Observed(o, epoch, began)
	cooling := o.WithFailures(l.host.Name(), l.failures.cooling())
	if recent, step, due := plan.Relief(cooling, l.host.Name()); due {
		_ = l.take(ctx, recent, step)
		return true
	}
	if err != nil {
		return false
	}
	step := plan.Next(cooling)
	if _, idle := step.(plan.Wait); idle {
		return false
	}
	_ = l.take(ctx, o, step)
	return true
}

func (l *Loop) observeAsLeader(ctx context.Context) (view.Observation, error) {
	o := l.cfg.Observer.Observe(ctx, state.ReportRequest{Leading: true})
	o.LastSentVersion = l.lastSentVersion
	if self, _ := o.MemberByID(o.Leader); !o.Quorum || self.Name != l.host.Name() || !self.Healthy {
		return o, fail.NotYet.Errorf("%s does not lead", l.host.Name())
	}
	return o, nil
}

// take carries out a step, and records the result in the log, the metrics and the history.
func (l *Loop) take(ctx context.Context, o view.Observation, step plan.Step) error {
	fault.Point("before-" + step.Kind())
	began := time.Now()
	l.maintenance.begin(step)
	err := l.act(ctx, o, step)
	if err != nil {
		if l.failures.add(step, err) && ctx.Err() == nil {
			klog.InfoS("Step put off", "step", step.String(), "reason", err.Error())
		}
		l.steps.WithLabelValues(step.Kind(), string(fail.KindOf(err))).Observe(time.Since(began).Seconds())
		return err
	}
	fault.Point("after-" + step.Kind())
	l.steps.WithLabelValues(step.Kind(), "Done").Observe(time.Since(began).Seconds())
	l.failures.clear(step)
	l.cfg.Stepped()
	if _, routine := step.(plan.ShareState); !routine {
		klog.InfoS("Step done", "step", step.String(), "took", time.Since(began).Round(time.Millisecond))
		l.journal.add(o, step)
	}
	return nil
}
