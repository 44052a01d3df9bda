package rollout

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"time"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/version"
)

const (
	// takeOverLimit is ample even after a reboot, when the kubelet starts the two pods in any order.
	takeOverLimit = 30 * time.Second
	// probation is how long a new pod must serve without interruption before the old one is removed.
	probation = 10 * time.Second
)

// watchTrial accepts or rolls back the candidate, unless ctx ends first. After a reboot the trial starts over with
// started false, because the candidate is not yet known to run.
func (s *Slot) watchTrial(ctx context.Context, started bool) error {
	b, err := bundle.OpenHost(string(s.Bundle))
	if err != nil {
		return err
	}
	why := s.awaitVerdict(ctx, b, started)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch r := s.read(); {
	case ctx.Err() != nil || r.Active != s.Name:
		return nil
	// Once the cluster has agreed on a newer etcd, there is no way back.
	case why != "" && version.Fits(fault.EtcdVersion(), s.agreedEtcd()) == nil:
		return s.giveUp(why)
	}
	klog.InfoS("The new pod takes this one's place")
	// The new pod removes this one's manifest, since from here on it may write the next one there.
	return s.write(state.PodRecord{Active: s.other()})
}

// awaitVerdict returns why the candidate has failed, or "" once it has passed its probation.
func (s *Slot) awaitVerdict(ctx context.Context, b *bundle.Bundle, started bool) string {
	cfg := b.Config()
	readyz := "http://" + netip.AddrPortFrom(cfg.HealthAddress(b.HostName), cfg.Ports.Metrics).String() + "/readyz"
	began, unreadyAt := time.Now(), time.Now()
	for wake.Sleep(ctx, 5*fastPoll) {
		why := whyNotReady(ctx, readyz)
		if why != "" {
			unreadyAt = time.Now()
		}
		alive := s.held(s.other())
		switch started = started || alive; {
		case started && !alive:
			return "its pod exited during its trial"
		case time.Since(began) > takeOverLimit && !s.held(hostLock):
			return "its pod did not take over"
		case time.Since(unreadyAt) > probation:
			return ""
		case why != "" && time.Since(began) > time.Duration(cfg.RolloutTimeout):
			return fmt.Sprintf("it did not serve within %s (%s)", cfg.RolloutTimeout, why)
		}
	}
	return ""
}

// CauseHeader is where /readyz gives the cause without its cure, which a failed trial must not repeat: the cure may be
// to discard the data, when the image is at fault.
const CauseHeader = "Etcdpivot-Cause"

func whyNotReady(ctx context.Context, url string) string {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err.Error()
	}
	resp, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		return agentapi.StableError(err).Error()
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusOK {
		return ""
	}
	return cmp.Or(resp.Header.Get(CauseHeader), resp.Status)
}
