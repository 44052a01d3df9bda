package podswap

import (
	"errors"
	"fmt"
	"time"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/render"
	"github.com/etcdpivot/etcdpivot/pkg/internal/version"
)

// State is for the host's report.
func (s *Slot) State() plan.Pod {
	r := s.read()
	pod := plan.Pod{Revision: s.Revision, Candidate: r.Candidate, Switching: r.Trial}
	if r.Failure != "" {
		pod.Failure, pod.FailedAt = r.Failure, r.Version
	}
	if candidate, stands := s.standing(r); stands {
		pod.Proven = version.Fits(candidate.Etcd, s.agreedEtcd()) == nil
	}
	return pod
}

// standing returns what the candidate says of itself, if it runs.
func (s *Slot) standing(r record) (credentials, bool) {
	if r.Candidate == "" || r.Trial {
		return credentials{}, false
	}
	c, _, _ := s.standbyFile().Read()
	return c, c.Revision == r.Candidate && s.heldByOther(standbyLock)
}

func (s *Slot) agreedEtcd() string {
	host, _, _ := s.Bundle.RecordFile().Read()
	return host.Etcd
}

// Prepare has the kubelet start the config's pod in the other slot.
func (s *Slot) Prepare(cfg *api.Cluster, host string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.read().Trial {
		return fail.Stale.Errorf("a pod is on trial")
	}
	// The record comes first, or the new pod would find none, and take the host whenever this one stops.
	if err := s.write(record{Active: s.Name, Candidate: plan.PodConfigOf(cfg).Revision(), Version: cfg.ResourceVersion, Since: time.Now()}); err != nil {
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
	if !s.State().Proven {
		return fail.Stale.Errorf("the new pod does not stand by")
	}
	r := s.read()
	r.Trial, r.Since = true, time.Now()
	return s.write(r)
}

// giveUp ends the candidate's turn before its pod, so that it cannot come back in between. The lock is held.
func (s *Slot) giveUp(why string) error {
	if why != "" {
		klog.ErrorS(errors.New(why), "The new pod is given up")
	}
	return errors.Join(s.write(record{Active: s.Name, Version: s.read().Version, Failure: why}), s.removeManifest(s.other()))
}

// tend gives up a candidate that will not do, and clears the other slot of a pod that has no business there.
func (s *Slot) tend(cfg *api.Cluster) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.read()
	candidate, stands := s.standing(r)
	switch {
	case r.Active != s.Name || r.Trial:
	case r.Candidate == "":
		return s.removeManifest(s.other())
	case r.Candidate != plan.PodConfigOf(cfg).Revision():
		return s.giveUp("")
	case stands:
		if err := version.Fits(candidate.Etcd, s.agreedEtcd()); err != nil {
			return s.giveUp(err.Error())
		}
	case time.Since(r.Since) > time.Duration(cfg.RolloutTimeout):
		return s.giveUp(fmt.Sprintf("its pod did not come to stand by within %s: the image is missing, crashes, or is not etcdpivot", cfg.RolloutTimeout))
	}
	return nil
}
