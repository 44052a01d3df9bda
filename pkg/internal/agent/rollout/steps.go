package rollout

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/render"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/version"
)

// Report returns the state of the pods, for the host's report.
func (s *Slot) Report() state.Pod {
	r := s.read()
	pod := state.Pod{Revision: s.Revision, Candidate: r.Candidate, Switching: !s.inCharge(r)}
	if r.Failure != "" {
		pod.Failure, pod.FailedAt = r.Failure, r.Version
	}
	if candidate, running := s.runningCandidate(r); running {
		pod.Proven = version.Fits(candidate.Etcd, s.agreedEtcd()) == nil
	}
	return pod
}

// inCharge is false for both pods during a trial, and for one that was given up and has yet to stop.
func (s *Slot) inCharge(r state.PodRecord) bool { return r.Active != s.other() && !r.Trial }

// runningCandidate returns what the candidate says of itself, if it runs.
func (s *Slot) runningCandidate(r state.PodRecord) (state.PodCandidate, bool) {
	// The lock comes first: until it is held, the file may be an earlier pod's.
	if r.Candidate == "" || !s.inCharge(r) || !s.held(s.other()) {
		return state.PodCandidate{}, false
	}
	c, _, _ := s.candidateFile(s.other()).Read()
	return c, c.Revision == r.Candidate
}

// agreedEtcd returns the cluster's etcd version. Until the agent has recorded it, that is this pod's version, which wrote the data.
func (s *Slot) agreedEtcd() string {
	host, _, _ := s.Bundle.RecordFile().Read()
	return cmp.Or(host.Etcd, fault.EtcdVersion())
}

// Prepare has the kubelet start the config's pod in the other slot.
func (s *Slot) Prepare(cfg *api.Cluster, host string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.inCharge(s.read()) {
		return fail.Stale.Errorf("the host is passing from one pod to the other")
	}
	s.waitingSince = time.Now()
	// The record comes first, or the new pod would find none, and take the host whenever this one stops.
	if err := s.write(state.PodRecord{Active: s.Name, Candidate: state.PodConfigOf(cfg).Revision(), Version: cfg.ResourceVersion}); err != nil {
		return err
	}
	if err := render.WriteNodePod(s.manifest(s.other()), cfg, host, s.other()); err != nil {
		return errors.Join(err, s.giveUp("its manifest could not be written: "+err.Error()))
	}
	return nil
}

// Switch puts the candidate on trial. Run then stops the agent.
func (s *Slot) Switch() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.Report().Proven {
		return fail.Stale.Errorf("the new pod is not ready to take over")
	}
	r := s.read()
	r.Trial = true
	return s.write(r)
}

// giveUp clears the candidate from the record before removing its pod, so that it cannot take over in between. s.mu must be held.
func (s *Slot) giveUp(why string) error {
	if why != "" {
		klog.ErrorS(errors.New(why), "The new pod is given up")
	}
	return errors.Join(s.write(state.PodRecord{Active: s.Name, Version: s.read().Version, Failure: why}), s.removeManifest(s.other()))
}

// reconcilePods gives up a candidate that is outdated, incompatible or late, and removes a leftover pod from the other slot.
func (s *Slot) reconcilePods(agent Agent) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	// Read under the lock, the config is no older than the one that Prepare was given.
	r, cfg := s.read(), new(agent.State().Config)
	candidate, running := s.runningCandidate(r)
	switch {
	// Someone has removed the other pod's manifest, or the record.
	case r.Active == s.other() && !s.hasManifest(s.other()), r.Active == "" && s.hasManifest(s.other()):
		return s.write(state.PodRecord{Active: s.Name})
	case !s.inCharge(r):
	case r.Candidate == "":
		return s.removeManifest(s.other())
	case r.Candidate != state.PodConfigOf(cfg).Revision():
		return s.giveUp("")
	case running:
		if err := version.Fits(candidate.Etcd, s.agreedEtcd()); err != nil {
			return s.giveUp(err.Error())
		}
	case time.Since(s.waitingSince) > time.Duration(cfg.RolloutTimeout):
		return s.giveUp(fmt.Sprintf("its pod did not start within %s: the image is missing, crashes, or is not etcdpivot", cfg.RolloutTimeout))
	}
	return nil
}
