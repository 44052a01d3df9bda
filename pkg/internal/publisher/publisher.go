// Package publisher is the agent's client of the Kubernetes API. It waits for a usable kubeconfig, and keeps the
// published objects up to date while the leader has assigned that to this host.
package publisher

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/hostetcd"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const (
	callTimeout = 10 * time.Second
	retryPause  = 500 * time.Millisecond
	racePause   = 20 * time.Millisecond
	// resync is how often an idle host checks its access, and an assigned one its objects.
	resync = 15 * time.Second
	// lease ends the assignment of a host that the leader cannot reach, and may have replaced.
	lease = 10 * time.Second
)

// Publisher is one host's publisher.
type Publisher struct {
	kubeconfig string
	tokens     TokenFile
	config     func() api.Cluster
	changed    func()
	work       wake.Signal
	events     events

	certificate atomic.Pointer[x509.Certificate]

	// lock is held for each round of calls. It is a channel, so that a waiter can give up.
	lock   chan struct{}
	access *Access
	// refusedAt is when the API last forbade this host to publish.
	refusedAt time.Time
	// askAfter is when to ask for a token again, after a failure.
	askAfter time.Time

	mu        sync.Mutex
	state     state.Publisher
	renewedAt time.Time
	// busySince is when the round in progress began, if there is one.
	busySince time.Time
}

// New returns a publisher that calls changed whenever its State changes. A kubeconfig given here overrides the config's.
func New(kubeconfig string, tokens TokenFile, config func() api.Cluster, changed func()) *Publisher {
	return &Publisher{kubeconfig: kubeconfig, tokens: tokens, config: config, changed: changed, lock: make(chan struct{}, 1)}
}

// Kubeconfig returns the path of the kubeconfig in use.
func (p *Publisher) Kubeconfig() string { return cmp.Or(p.kubeconfig, p.config().Publish.Kubeconfig) }

// State returns the publisher's part of the host's report.
func (p *Publisher) State() state.Publisher {
	kubeconfig := p.Kubeconfig()
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Since(p.renewedAt) > lease {
		p.state.Assigned, p.state.Published = nil, nil
	}
	// This round hangs, so the previous round's result is out of date.
	if !p.busySince.IsZero() && time.Since(p.busySince) > hungAfter {
		p.state = state.Publisher{Assigned: p.state.Assigned, Problem: errHung(kubeconfig).Error()}
	}
	return p.state
}

// Renew notes that the leader is still in touch.
func (p *Publisher) Renew() {
	p.State()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.renewedAt = time.Now()
}

// Assign sets what to publish. Nil stops publishing from this host.
func (p *Publisher) Assign(endpoints *state.EndpointSet) {
	p.mu.Lock()
	p.state.Assigned, p.state.Published, p.renewedAt = endpoints, nil, time.Now()
	p.mu.Unlock()
	p.Wake()
}

// Wake makes the publisher start a new round, in which it rereads the config.
func (p *Publisher) Wake() { p.work.Notify() }

// Run returns when ctx ends, even if a round hangs. Such a round can make no further call.
func (p *Publisher) Run(ctx context.Context) {
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		p.run(ctx)
	}()
	<-ctx.Done()
	select {
	case <-ended:
	case <-time.After(stopLimit):
	}
}

func (p *Publisher) run(ctx context.Context) {
	var watch watcher
	defer watch.follow(ctx, nil, nil)
	for {
		epoch := p.work.Epoch()
		p.setBusySince(time.Now())
		watched, pause := p.round(ctx)
		watch.follow(ctx, watched, p.Wake)
		p.setBusySince(time.Time{})
		if !p.work.Wait(ctx, epoch, pause) {
			return
		}
	}
}

func (p *Publisher) setBusySince(t time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.busySince = t
}

// round checks access or syncs the objects. It returns the Access to watch them with, if any, and the delay until the next round.
func (p *Publisher) round(ctx context.Context) (*Access, time.Duration) {
	p.lock <- struct{}{}
	defer func() { <-p.lock }()
	// The deadline starts before any file is read, so that a round that hung cannot publish its old assignment.
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	cfg, endpoints := p.config(), p.State().Assigned
	if !cfg.Publish.On() {
		p.certificate.Store(nil)
		p.recordResult(state.Publisher{}, nil)
		return nil, time.Hour
	}
	access, err := reconnect(p.access, p.Kubeconfig(), p.tokens, &cfg)
	if access != p.access {
		p.refusedAt, p.askAfter = time.Time{}, time.Time{}
	}
	if p.access = access; err != nil {
		p.certificate.Store(nil)
		p.recordResult(state.Publisher{Problem: err.Error()}, endpoints)
		return nil, retryPause
	}
	p.certificate.Store(access.Certificate())
	if backoff := resync - time.Since(p.refusedAt); endpoints == nil && backoff > 0 {
		// Back off: a successful read would get this host reassigned at once, and the hosts would alternate forever.
		return nil, min(backoff, retryPause)
	} else if endpoints == nil {
		err, access = access.Check(ctx), nil
	} else {
		err = access.Sync(ctx, members(endpoints))
	}
	_, foreign := errors.AsType[*hostetcd.ConflictError](err)
	switch {
	case err == nil:
		p.recordResult(state.Publisher{Ready: true, Published: endpoints}, endpoints)
		p.renewToken(ctx)
		if endpoints != nil && !p.events.emit(ctx, access) {
			return access, resync / 3
		}
		return access, resync
	case apierrors.IsConflict(err):
		// Someone else wrote in the same instant; the next read has it.
		return access, racePause
	}
	// Another host could do no better against a foreign object or a full etcd, but may have better access.
	ready := foreign || apierrors.IsAlreadyExists(err) || endpoints != nil && apierrors.IsInternalError(err)
	if endpoints != nil && apierrors.IsForbidden(err) {
		p.refusedAt = time.Now()
	}
	why := problem.PublishFailing.Of(p.access.Explain(err))
	p.recordResult(state.Publisher{Ready: ready, Problem: why.Cause(), Forbidden: apierrors.IsForbidden(err)}, endpoints)
	return access, retryPause
}

// recordResult records a round's result, unless the assignment has changed meanwhile.
func (p *Publisher) recordResult(result state.Publisher, assigned *state.EndpointSet) {
	p.mu.Lock()
	if result.Assigned = p.state.Assigned; result.Assigned != assigned {
		result.Published = nil
	}
	changed := result != p.state
	p.state = result
	p.mu.Unlock()
	if changed {
		p.changed()
	}
}

// Withdraw deletes the objects.
func (p *Publisher) Withdraw(ctx context.Context) error {
	select {
	case p.lock <- struct{}{}:
		defer func() { <-p.lock }()
	case <-time.After(hungAfter):
		return errHung(p.Kubeconfig())
	}
	cfg := p.config()
	if cfg.Publish.On() {
		return fail.NotYet.Errorf("publishing is still on")
	}
	return Withdraw(ctx, p.Kubeconfig(), p.tokens, &cfg)
}

// Withdraw deletes the objects with that kubeconfig.
func Withdraw(ctx context.Context, kubeconfig string, tokens TokenFile, cfg *api.Cluster) error {
	calls, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return abandonIfHung(ctx, kubeconfig, func() error {
		access, err := Connect(kubeconfig, tokens, cfg)
		if err != nil {
			return err
		}
		if err := access.Withdraw(calls); err != nil {
			return access.Explain(err)
		}
		return nil
	})
}

// Emit publishes the history as Events, if this host is the publisher.
func (p *Publisher) Emit(history []api.Event) {
	p.events.setHistory(history)
	if p.State().Assigned != nil {
		p.Wake()
	}
}

func members(r *state.EndpointSet) hostetcd.Members {
	convert := func(list []state.Member) (out []hostetcd.Member) {
		for _, m := range list {
			out = append(out, hostetcd.Member{ID: uint64(m.ID), Name: m.Name, Address: m.Address})
		}
		return out
	}
	return hostetcd.Members{Serving: convert(r.Serving), Nodes: convert(r.Nodes), Bootstrap: r.Bootstrap}
}

// watcher keeps at most one watch of the objects running.
type watcher struct {
	access  *Access
	stop    context.CancelFunc
	running sync.WaitGroup
}

func (w *watcher) follow(ctx context.Context, access *Access, changed func()) {
	if access == w.access {
		return
	}
	if w.access != nil {
		w.stop()
		w.running.Wait()
	}
	if w.access = access; access != nil {
		ctx, w.stop = context.WithCancel(ctx)
		w.running.Go(func() { access.Watch(ctx, changed) })
	}
}
