package view

import (
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Cordoned reports whether the member's host holds the cordon.
func (o Observation) Cordoned(s MemberState) bool { return o.State.CordonOf(s.Name) != 0 }

// CordonGivenBack reports whether the cordoned host was uncordoned while there was no leader.
func CordonGivenBack(o Observation, c state.Cordon) bool {
	r := o.Host(c.Host).Report
	return r != nil && r.Uncordoned.Same(c)
}

// InMaintenance reports whether the host's member was taken out of service on purpose.
func (o Observation) InMaintenance(h Host) bool {
	// A healthy voter has its client port closed only just before, during or just after a drain.
	if s, _ := o.MemberOn(h.Name); s.Healthy && (!s.Learner || s.Drained()) || s.Busy() {
		return true
	}
	return slices.ContainsFunc(o.Hosts, func(leader Host) bool {
		return o.Ours(leader) && leader.Report.Maintenance.Host == h.Name && (h.Report != nil || leader.Report.Maintenance.NewPod)
	})
}

// Returning reports whether maintenance has taken the voter out of service, so that it will be back in a moment.
func (o Observation) Returning(s MemberState) bool {
	return !s.Learner && (!s.Healthy || !s.Serving()) && o.InMaintenance(s.Host) && !o.Cordoned(s)
}

// OutdatedSettings reports whether the member must restart, for the config's settings or for a new root.
func (o Observation) OutdatedSettings(s MemberState) bool {
	return s.Report != nil && !s.Report.Settings.Equal(state.Settings{}) && !s.Report.Settings.Equal(o.State.Settings()) || outdatedRoots(o, s)
}

// ReadyForRoot reports whether the host accepts the rotation's new root, and presents a chain to it.
func ReadyForRoot(o Observation, h Host) bool {
	root := state.Fingerprint(o.State.Rotation.To)
	return o.Ours(h) && slices.Contains(h.Report.Trust.Accepts, root) && slices.Contains(h.Report.Trust.Presents, root)
}

// outdatedRoots reports whether the member was started with other roots than its host is left with after a switch.
func outdatedRoots(o Observation, s MemberState) bool {
	only := []string{o.State.Root}
	return s.Report != nil && (o.State.Rotation == nil || o.State.Switched()) && slices.Equal(s.Host.Report.Trust.Accepts, only) && !slices.Equal(s.Report.Roots, only)
}

// OutdatedPod reports whether the member's host runs another pod than the config asks for.
func (o Observation) OutdatedPod(s MemberState) bool {
	return s.Report != nil && s.Host.Report.Pod.Revision != "" && s.Host.Report.Pod.Revision != o.State.PodRevision() &&
		o.State.Installed && o.State.Keeps(s.Name)
}

// RolloutAwaitsBackup reports whether a rollout has yet to get the snapshot that it takes first.
func RolloutAwaitsBackup(o Observation) bool {
	r := o.State.Rollout
	return r != nil && o.Count(o.OutdatedPod) > 0 &&
		!slices.ContainsFunc(o.Hosts, func(h Host) bool { return o.Ours(h) && h.Report.Backup.Served == r.Serial })
}

// TooOld says why the host's release must not be given the cluster state, or returns nil.
func (o Observation) TooOld(h Host) error {
	if h.Report == nil {
		return nil
	}
	return o.State.Level.Admits("the etcdpivot on "+h.Name, h.Report.Level)
}

// MustWaitFor is false for a member that is down during a NOSPACE alarm. Waiting for it would keep the cluster
// read-only until the node is replaced. If it returns without room, it raises the alarm again and is handled then.
func (o Observation) MustWaitFor(s MemberState) bool {
	return !o.Alarmed(state.NoSpace) || !isDown(o, s) || s.Host.Stalled < DeadAfter
}

// isDown reports whether the member is unreachable, as opposed to restarting or catching up.
func isDown(o Observation, s MemberState) bool {
	return !s.Healthy && (s.Report == nil || s.Host.BrokenLink != nil) && !o.In(s.Host, state.Starting) && !o.In(s.Host, state.Stopping)
}

const (
	// DeadAfter is longer than a process restart. After it, an unwanted member that is down is no longer waited for.
	DeadAfter = 10 * time.Second
	// A learner shows no progress while it opens the snapshot that it received, and larger snapshots take longer.
	stallAfter  = 30 * time.Second
	stallPerGiB = 30 * time.Second
)

// StallLimit is how long a member may show no progress while it starts or catches up.
func StallLimit(o Observation) time.Duration {
	return stallAfter + time.Duration(float64(stallPerGiB)*float64(o.DataSize())/float64(api.GiB))
}
