// Package timing derives from etcd.timing every timeout that depends on raft, for the agent, member, gateway and commands.
package timing

import (
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
)

// Profile is raft's heartbeat interval and election timeout.
type Profile struct{ Heartbeat, Election time.Duration }

// Of returns the profile of that name. An empty name means the standard profile.
func Of(t api.Timing) Profile {
	if t == api.TimingSlow {
		return Profile{500 * time.Millisecond, 2500 * time.Millisecond}
	}
	return Profile{100 * time.Millisecond, time.Second}
}

// Slowest returns the profile for commands to use, because their bundle may predate a change of the cluster's timing.
func Slowest() Profile { return Of(api.TimingSlow) }

// Transfer is longer than a leadership transfer, which raft aborts within a heartbeat of the election timeout.
func (p Profile) Transfer() time.Duration { return p.Election + p.Election/4 }

// Hold is how long writes are held at most. Half of it is for those in flight, and half for the transfer.
func (p Profile) Hold() time.Duration { return 2 * p.Transfer() }

// Proof is how long a caller waits for a freshness proof, so that one slow member does not slow the control loop.
func (p Profile) Proof() time.Duration { return p.Election / 2 }

// MemberReport is how long an agent waits for its member, so that a frozen member does not make its agent look silent.
func (p Profile) MemberReport() time.Duration { return 2 * p.Proof() }

// HostReport is how long another host waits for that agent.
func (p Profile) HostReport() time.Duration { return 3 * p.Proof() }

// Silent is how long a gateway leaves clients with a member whose machine does not answer, while another member serves.
func (p Profile) Silent() time.Duration { return 2 * p.Election }

// Request is how long etcd itself waits for a write.
func (p Profile) Request() time.Duration { return 5*time.Second + 2*p.Election }

// Stalled is how long calls in flight stay with a member that may still answer them. It adds the pause between two probes
// to etcd's own wait, but ends before kube-controller-manager loses its lease, which takes 10 s.
func (p Profile) Stalled() time.Duration { return min(p.Request()+500*time.Millisecond, 9*time.Second) }

// Leaderless is how long a gateway leaves clients with a member that has no leader. After two to three election timeouts
// etcd itself would end their watches, with an error that makes kube-apiserver list everything again.
func (p Profile) Leaderless() time.Duration { return 3 * p.Election / 4 }

// Step is the timeout of one step. It covers the slowest drain, and a hold on writes.
func (p Profile) Step() time.Duration { return p.Stalled() + p.Election }

// Resign is how long a stopping leader looks for a successor.
func (p Profile) Resign() time.Duration { return 4 * p.Election }

// Slow is the wait for a disk or a link below which a member is not slow, however fast its peers are.
func (p Profile) Slow() time.Duration { return p.Heartbeat / 4 }

// Probation is how long every member must have run a new release before the cluster gives up the way back.
func (Profile) Probation() time.Duration { return fault.Hasten(time.Hour) }

// Unused is how long a replaced credential must go unused before it is revoked.
func (Profile) Unused() time.Duration { return fault.Hasten(10 * time.Minute) }
