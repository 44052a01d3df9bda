package controller

import (
	"context"
	"time"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

// emitDelay gathers the steps of a burst into one message.
const emitDelay = 250 * time.Millisecond

// journal writes steps to the history and has them published as Kubernetes Events. It runs in the background and may
// drop entries, because no repair may depend on a write to etcd.
type journal struct {
	host   Host
	client *agentapi.Client
	queue  chan state.Fenced[api.Event]
}

func newJournal(host Host, client *agentapi.Client) *journal {
	return &journal{host: host, client: client, queue: make(chan state.Fenced[api.Event], 100)}
}

func (j *journal) add(o view.Observation, step plan.Step) {
	select {
	case j.queue <- fenced(o, api.Event{Time: time.Now().UTC(), Host: j.host.Name(), Reason: step.Kind(), Message: step.String()}):
	default:
	}
}

func (j *journal) run(ctx context.Context) {
	var emit <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case event := <-j.queue:
			j.record(ctx, event)
			emit = time.After(emitDelay)
		case <-emit:
			j.emit(ctx)
		}
	}
}

// record retries for as long as etcd refuses, so that the steps that clear an alarm are written afterwards.
func (j *journal) record(ctx context.Context, event state.Fenced[api.Event]) {
	for {
		etcd, err := j.host.Member()
		if err == nil {
			limited, cancel := context.WithTimeout(ctx, 2*time.Second)
			err = process.Record.Send(limited, etcd, event)
			cancel()
		}
		if err == nil || !wake.Sleep(ctx, emitDelay) {
			return
		}
	}
}

// emit sends the whole history, so that steps taken before the API existed become Events too.
func (j *journal) emit(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, j.host.State().Timing().HostReport())
	defer cancel()
	etcd, err := j.host.Member()
	if err != nil {
		return
	}
	if events, err := process.History.Call(ctx, etcd, rpc.None{}); err == nil {
		for answer := range agentapi.AskAll(ctx, j.client, agentapi.Contacts(j.host.State(), nil, ""), agentapi.Emit, events) {
			klog.V(3).InfoS("Sent the history", "to", answer.From, "err", answer.Err)
		}
	}
}
