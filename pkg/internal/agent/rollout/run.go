package rollout

import (
	"context"
	"errors"
	"os"
	"sync"
	"syscall"
	"time"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// A pod polls the record at fastPoll while a member may be waiting for it, and otherwise at slowPoll.
const fastPoll, slowPoll = 20 * time.Millisecond, time.Second

var errDismissed = errors.New("the other pod has the host, and this one's manifest is gone")

// Agent is what the active pod runs.
type Agent interface {
	Run(context.Context) error
	State() state.ClusterState
}

// Run runs an agent whenever this pod should, until ctx ends or the pod is dismissed.
func (s *Slot) Run(ctx context.Context, newAgent func() (Agent, error)) (err error) {
	if _, err := s.recordFile().ReadOrZero(); err != nil {
		return fail.Invalid.Wrap(err)
	}
	defer func() { _ = s.candidateLock.Close() }()
	for switched := false; ctx.Err() == nil && err == nil; switched = true {
		if r := s.read(); r.Trial && r.Active == s.Name {
			err = s.watchTrial(ctx, switched)
		} else {
			err = s.runAgent(ctx, newAgent)
		}
	}
	// Exit now. Otherwise this pod could be mistaken for the next candidate just before the kubelet stops it.
	if errors.Is(err, errDismissed) {
		klog.InfoS("This pod is done", "reason", err)
		return nil
	}
	return err
}

func (s *Slot) shouldRun(r state.PodRecord) bool {
	if r.Active == s.other() {
		return r.Trial || !s.hasManifest(r.Active)
	}
	return !r.Trial
}

func (s *Slot) runAgent(ctx context.Context, newAgent func() (Agent, error)) error {
	// Check first that an agent can be built from the host's records, so that a pod that cannot is never reported as proven.
	if _, err := newAgent(); err != nil {
		return err
	}
	lock, err := s.standBy(ctx)
	if lock == nil {
		return err
	}
	defer lock.Close()
	agent, err := newAgent()
	if err != nil {
		return err
	}
	s.mu.Lock()
	s.waitingSince = time.Now()
	s.mu.Unlock()

	running, end := context.WithCancel(ctx)
	var reconciling sync.WaitGroup
	defer reconciling.Wait()
	defer end()
	reconciling.Go(func() {
		defer end()
		for {
			epoch, r, interval := s.recordChanged.Epoch(), s.read(), slowPoll
			if !s.shouldRun(r) {
				return
			}
			if err := s.reconcilePods(agent); err != nil {
				klog.ErrorS(err, "Cannot reconcile the static pods")
			} else if r.Candidate != "" {
				interval = fastPoll
			}
			if !s.recordChanged.Wait(running, epoch, interval) {
				return
			}
		}
	})
	// An agent returns only when it is told to stop.
	_ = agent.Run(running)
	return nil
}

// standBy returns the host's lock once this pod should run the agent, or nil if ctx ends first.
func (s *Slot) standBy(ctx context.Context) (*os.File, error) {
	for ; ctx.Err() == nil; wake.Sleep(ctx, fastPoll) {
		r := s.read()
		switch {
		case r.Active == s.other() && r.Candidate == s.Revision && s.candidateLock == nil:
			if err := s.registerCandidate(); err != nil {
				return nil, err
			}
		case s.shouldRun(r):
			if lock, err := s.lock(hostLock, syscall.LOCK_EX); lock != nil || err != nil {
				return lock, err
			}
		case !s.hasManifest(s.Name):
			return nil, errDismissed
		}
	}
	return nil, nil
}

// registerCandidate announces this pod as the candidate. Taking the lock fails only while the other pod is testing it.
func (s *Slot) registerCandidate() (err error) {
	if err := s.candidateFile(s.Name).Write(state.PodCandidate{Revision: s.Revision, Etcd: fault.EtcdVersion()}); err != nil {
		return err
	}
	if s.candidateLock, err = s.lock(s.Name, syscall.LOCK_EX); s.candidateLock != nil {
		klog.InfoS("This pod stands by", "revision", s.Revision)
	}
	return err
}
