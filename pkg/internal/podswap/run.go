package podswap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/internal/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/version"
	"github.com/etcdpivot/etcdpivot/pkg/internal/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/wire"
)

const (
	// A pod looks this often while a member waits for it, and otherwise that often.
	eagerLook, idleLook = 20 * time.Millisecond, time.Second
	// takeOverLimit is ample for a pod that stands by to take the lock.
	takeOverLimit = 10 * time.Second
	// probation is how long a new pod must serve on end before the old one goes.
	probation = 10 * time.Second
)

// Agent is what runs while the pod has the host.
type Agent interface {
	Run(context.Context) error
	Desired() plan.Desired
}

// Run runs an agent whenever it is this pod's turn, until ctx ends.
func (s *Slot) Run(ctx context.Context, newAgent func() (Agent, error)) error {
	for ctx.Err() == nil {
		var err error
		if r := s.read(); r.Trial && r.Active == s.Name {
			err = s.watchTrial(ctx, r)
		} else {
			err = s.takeTurn(ctx, newAgent)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Slot) myTurn(r record) bool {
	switch r.Active {
	case "":
		return true
	case s.Name:
		return !r.Trial
	}
	return r.Trial || !s.hasManifest(r.Active)
}

func (s *Slot) takeTurn(ctx context.Context, newAgent func() (Agent, error)) error {
	// A pod that could not make an agent of the host's records must not pass for proven.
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
	turn, end := context.WithCancel(ctx)
	var tending sync.WaitGroup
	defer tending.Wait()
	defer end()
	tending.Go(func() {
		defer end()
		for r, look := s.read(), eagerLook; s.myTurn(r) && wake.Sleep(turn, look); r = s.read() {
			if look = idleLook; r.Candidate != "" {
				look = eagerLook
			}
			if err := errors.Join(s.inherit(), s.tend(new(agent.Desired().Config))); err != nil {
				klog.ErrorS(err, "Cannot tend the static pods")
				look = idleLook
			}
		}
	})
	// An agent returns only when it is told to stop.
	_ = agent.Run(turn)
	return nil
}

// inherit takes over for good from a pod whose manifest someone has removed.
func (s *Slot) inherit() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if active := s.read().Active; active == s.other() && !s.hasManifest(active) {
		return s.write(record{Active: s.Name})
	}
	return nil
}

// standBy returns the host's lock once it is this pod's turn, or nil if ctx ends first.
func (s *Slot) standBy(ctx context.Context) (*os.File, error) {
	var standby *os.File
	defer func() { _ = standby.Close() }()
	for ; ctx.Err() == nil; wake.Sleep(ctx, eagerLook) {
		r := s.read()
		if s.myTurn(r) {
			if lock, err := s.lock(hostLock); lock != nil || err != nil {
				return lock, err
			}
		} else if standby == nil && r.Candidate == s.Revision {
			klog.InfoS("This pod stands by", "revision", s.Revision)
			err := s.standbyFile().Write(credentials{s.Revision, fault.EtcdVersion()})
			if err == nil {
				standby, err = s.lock(standbyLock)
			}
			if err != nil {
				return nil, err
			}
		}
	}
	return nil, nil
}

// watchTrial ends the trial one way or the other, unless ctx ends first. After a reboot it begins again.
func (s *Slot) watchTrial(ctx context.Context, r record) error {
	b, err := bundle.OpenHost(string(s.Bundle))
	if err != nil {
		return err
	}
	why := s.judge(ctx, b, r.Since)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case ctx.Err() != nil:
		return nil
	// Once the cluster has agreed on a newer etcd, there is no way back.
	case why != "" && version.Fits(fault.EtcdVersion(), s.agreedEtcd()) == nil:
		return s.giveUp(why)
	}
	klog.InfoS("The new pod takes this one's place", "revision", r.Candidate)
	return errors.Join(s.write(record{Active: s.other()}), s.removeManifest(s.Name))
}

// judge returns why the candidate has failed, or "" once it has passed its probation.
func (s *Slot) judge(ctx context.Context, b *bundle.Bundle, since time.Time) string {
	cfg := b.Config()
	readyz := "http://" + netip.AddrPortFrom(cfg.HealthAddress(b.HostName), cfg.Ports.Metrics).String() + "/readyz"
	began, unreadyAt, tookOver := time.Now(), time.Now(), false
	for wake.Sleep(ctx, 5*eagerLook) {
		held := s.heldByOther(hostLock)
		tookOver = tookOver || held
		why := whyNotReady(ctx, readyz)
		if why != "" {
			unreadyAt = time.Now()
		}
		switch {
		case tookOver && !held:
			return "its pod ended after it had taken over"
		case !tookOver && time.Since(began) > takeOverLimit:
			return "its pod did not take over"
		case time.Since(unreadyAt) > probation:
			return ""
		case why != "" && time.Since(since) > time.Duration(cfg.RolloutTimeout):
			return fmt.Sprintf("it did not serve within %s (%s)", cfg.RolloutTimeout, why)
		}
	}
	return ""
}

func whyNotReady(ctx context.Context, url string) string {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err.Error()
	}
	resp, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		return wire.Plain(err).Error()
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusOK {
		return ""
	}
	text, _ := io.ReadAll(io.LimitReader(resp.Body, 1024))
	return cmp.Or(strings.TrimSpace(string(text)), resp.Status)
}
