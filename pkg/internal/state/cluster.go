package state

import (
	"cmp"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state/timing"
)

// Identity tells one cluster from another, and a restored cluster from the one it replaced.
type Identity struct {
	// Lineage is the ID that the cluster was founded with.
	Lineage    api.ID `json:"lineage"`
	Generation int    `json:"generation"`
	ID         api.ID `json:"id"`
}

// Known reports whether the identity names a cluster.
func (i Identity) Known() bool { return i.ID != 0 }

// Follows reports whether a host that is pinned to i may follow other, which must be the same cluster or a restore of it.
func (i Identity) Follows(other Identity) bool {
	return other.Known() && (!i.Known() || i == other || /* guard: other-cluster */ i.Lineage == other.Lineage && /* guard: other-cluster */ i.Generation < other.Generation)
}

// ClusterState is the desired state of the cluster, plus the few facts that must outlive etcd's own data. Every host
// keeps a copy, only the leader writes a new version, and the newest version wins.
type ClusterState struct {
	Cluster Identity `json:"cluster"`
	// Term is the raft term of the leader that wrote this version.
	Term    uint64      `json:"term"`
	Version uint64      `json:"version"`
	Config  api.Cluster `json:"config"`
	Hosts   []Enrolment `json:"hosts"`
	Level   Level       `json:"features,omitempty"`

	// Provisional means that the cluster was founded empty and has never had a second voter. It may be a mistake, made
	// by a founder that could not hear the real one.
	Provisional bool `json:"provisional,omitempty"`
	// Founder is the host that founded it, whose bundle would found another. The config may no longer name it.
	Founder string `json:"founder,omitempty"`

	Published bool `json:"published"` // the Endpoints have existed
	Released  bool `json:"released"`  // a manual hand-over may begin
	Installed bool `json:"installed"` // the stage is Complete, permanently

	// Replaced lists the clusters that restores have replaced, whose data a host may still hold.
	Replaced []Identity `json:"replaced,omitempty"`
	Restore  *Restore   `json:"seed,omitempty"`
	// Timeline rises when the backups turn out to hold writes that the cluster has lost, as after a revert of its machines.
	Timeline int            `json:"timeline,omitempty"`
	Defrag   *DefragRequest `json:"defrag,omitempty"`
	Rollout  *Rollout       `json:"rollout,omitempty"`
	// Migration is set during an adoption or an ejection.
	Migration *Migration `json:"migration,omitempty"`
	// Tokens are those that have been registered, used or revoked.
	Tokens      []Token       `json:"tokens,omitempty"`
	Cordon      *Cordon       `json:"cordon,omitempty"`
	Revocations []Revocation  `json:"revocations,omitempty"`
	Rotation    *RootRotation `json:"rotation,omitempty"`
	Differences Differences   `json:"differences,omitempty"`
	Retirements []Retirement  `json:"retirements,omitempty"`
	// Outlived has the IDs of the revoked credentials that ended with a former root. Not even stock etcd accepts those.
	Outlived []string `json:"outlived,omitempty"`
	// Root is the fingerprint of the root that the last rotation switched to. It tells a host that was off which of its two roots to keep.
	Root string `json:"root,omitempty"`
	// MayPause is the operator's consent to pause service in order to clear the current NOSPACE alarm.
	MayPause bool `json:"mayPause,omitempty"`
	// RolledBack says why the last rollout was undone.
	RolledBack string `json:"rolledBack,omitempty"`
}

// Enrolment is the entry for a host that has been issued a bundle. It is kept after the host is gone.
type Enrolment struct {
	Name string `json:"name"`
	// Address is where the host was last seen.
	Address netip.Addr `json:"address,omitzero"`
	// IssuerGeneration is the oldest generation of the host's issuer that is accepted.
	IssuerGeneration int  `json:"edition"`
	Gone             bool `json:"gone,omitempty"`
	// Key is the fingerprint of the key that a host drew when it joined by token.
	Key string `json:"key,omitempty"`
	// Standby means that it joined beyond replicas. It runs a learner, and becomes a node when a place is free.
	Standby bool `json:"standby,omitempty"`
}

// Reissued returns the entry with every bundle that the host has had so far revoked.
func (e Enrolment) Reissued() Enrolment {
	e.IssuerGeneration, e.Key = e.IssuerGeneration+1, ""
	return e
}

// Revoked is Reissued for a host that does not come back.
func (e Enrolment) Revoked() Enrolment {
	e.Gone = true
	return e.Reissued()
}

// Newer orders copies as raft orders logs: a later leader's write beats any of an earlier one.
func (d ClusterState) Newer(than ClusterState) bool {
	return d.Displaces(than) || than.Cluster.Follows(d.Cluster) && cmp.Or(
		cmp.Compare(d.Cluster.Generation, than.Cluster.Generation),
		/* guard: term-order */ cmp.Compare(d.Term, than.Term),
		cmp.Compare(d.Version, than.Version),
	) > 0
}

// Displaces reports whether other is a provisional cluster that must yield to d's. Only hosts with one root and name ever meet.
func (d ClusterState) Displaces(other ClusterState) bool {
	return other.Provisional && /* guard: yield-to-real */ !d.Provisional && d.Cluster.Known() && d.Cluster.Lineage != other.Cluster.Lineage
}

// Unconfirmed reports whether no leader has written this copy. A host that lost its copy starts from such a one, even with an old config.
func (d ClusterState) Unconfirmed() bool { return d.Cluster.Known() && d.Term == 0 && d.Restore == nil }

// WithConfig returns d with that config, and with its hosts enrolled.
func (d ClusterState) WithConfig(c api.Cluster) ClusterState {
	for _, h := range d.Config.Hosts() {
		// A host that leaves the config still votes for a while, and must still be found.
		if _, stays := c.Host(h.Name); !stays && !d.Enrolment(h.Name).Address.IsValid() {
			e := d.Enrolment(h.Name)
			e.Address = h.Address
			d = d.WithEnrolment(e)
		}
	}
	c.ResourceVersion = d.Config.ResourceVersion + 1
	if c.Replicas == 0 {
		d = d.WithTokensRevoked()
	}
	d.Config = c
	for _, h := range c.Hosts() {
		e := d.Enrolment(h.Name)
		// A node may rejoin under its old name. The bootstrap host never rejoins, although it stays in the config.
		e.Gone, e.Standby = e.Gone && h.Name == api.BootstrapName, false
		d = d.WithEnrolment(e)
	}
	return d
}

// Enrolment returns the host's entry, or the one that it would start with.
func (d ClusterState) Enrolment(name string) Enrolment {
	for _, e := range d.Hosts {
		if e.Name == name {
			return e
		}
	}
	return Enrolment{Name: name, IssuerGeneration: 1}
}

// WithEnrolment returns d with that entry added or replaced.
func (d ClusterState) WithEnrolment(e Enrolment) ClusterState {
	d.Hosts = slices.Clone(d.Hosts)
	if i := slices.IndexFunc(d.Hosts, func(old Enrolment) bool { return old.Name == e.Name }); i >= 0 {
		d.Hosts[i] = e
	} else {
		d.Hosts = append(d.Hosts, e)
	}
	return d
}

// WithAddress returns d with the host at a new address. If the config sets no address for the host, it stays unset.
func (d ClusterState) WithAddress(name string, addr netip.Addr) ClusterState {
	e := d.Enrolment(name)
	e.Address = addr
	cfg := d.Config
	cfg.Nodes = slices.Clone(cfg.Nodes)
	for i, n := range cfg.Nodes {
		if n.Name == name && n.Address.IsValid() {
			cfg.Nodes[i].Address = addr
		}
	}
	if name == api.BootstrapName && cfg.Bootstrap.Address.IsValid() {
		cfg.Bootstrap.Address = addr
	}
	return d.WithEnrolment(e).WithConfigIfChanged(cfg)
}

// ExpectedHosts lists the hosts that may be running an agent.
func (d ClusterState) ExpectedHosts() []string {
	var names []string
	for _, e := range d.Hosts {
		if !e.Gone && (e.Name != api.BootstrapName || !d.Installed) {
			names = append(names, e.Name)
		}
	}
	return names
}

// Addresses lists where a host may be found: where it was last seen, and where the config puts it.
func (d ClusterState) Addresses(name string) []netip.Addr {
	configured, _ := d.Config.Host(name)
	all := slices.Compact([]netip.Addr{d.Enrolment(name).Address, configured.Address})
	return slices.DeleteFunc(all, func(a netip.Addr) bool { return !a.IsValid() })
}

// Wants reports whether the host is a node in the config, and so should end up with a member.
func (d ClusterState) Wants(name string) bool {
	_, ok := d.Config.Node(name)
	return ok
}

// Keeps reports whether the host should run a member: it is a node, or the standby.
func (d ClusterState) Keeps(name string) bool { return d.Wants(name) || d.Enrolment(name).Standby }

// AwaitsRelease reports whether the hand-over waits for "release".
func (d ClusterState) AwaitsRelease() bool {
	return d.Config.Bootstrap.Removal == api.RemovalManual && !d.Released
}

// WithConfigIfChanged returns d with cfg. It keeps the resource version if nothing changes, so that a repeated apply conflicts with nobody.
func (d ClusterState) WithConfigIfChanged(cfg api.Cluster) ClusterState {
	if cfg.ResourceVersion = d.Config.ResourceVersion; reflect.DeepEqual(cfg, d.Config) {
		return d
	}
	return d.WithConfig(cfg)
}

// Settings are the options that etcd reads only at startup.
type Settings struct {
	Quota  api.Size   `json:"quota"`
	Timing api.Timing `json:"timing"`
	// ExtraAddresses are those of clientPort, whether or not the host has them.
	ExtraAddresses []netip.AddrPort `json:"extraAddresses,omitempty"`
	Tuning         api.Tuning       `json:"tuning,omitzero"`
}

// Equal reports whether a member that was started with s need not restart for other.
func (s Settings) Equal(other Settings) bool {
	return s.Quota == other.Quota && s.Timing == other.Timing && slices.Equal(s.ExtraAddresses, other.ExtraAddresses) &&
		(s.Tuning == other.Tuning || reflect.DeepEqual(s.Tuning.WithDefaults(), other.Tuning.WithDefaults()))
}

// Settings returns those that the config asks for.
func (d ClusterState) Settings() Settings {
	return Settings{d.Config.Storage.Quota, d.Config.Etcd.Timing, d.Config.ClientPort.ExtraAddresses, d.Config.Etcd.Tuning}
}

// Timing returns the limits that follow from the config's etcd.timing.
func (d ClusterState) Timing() timing.Profile { return timing.Of(d.Config.Etcd.Timing) }

// DefragRequest records a run of "etcdpivot defrag" until every member has been defragmented.
type DefragRequest struct {
	Serial uint64 `json:"serial"`
	// Revision was the latest revision at the time of the request.
	Revision int64 `json:"revision"`
	// ForAlarm ends the request when NOSPACE is cleared. A member was down, and only clearing the alarm may proceed without it.
	ForAlarm bool `json:"forAlarm,omitempty"`
}

// Cordon is the lock for taking a host out of service. It is in the cluster state, so it needs no write to etcd and outlasts the leader.
type Cordon struct {
	Host string `json:"host"`
	// Serial tells it from an earlier cordon of the same host.
	Serial uint64 `json:"serial"`
	// Until is by the leader's clock.
	Until time.Time `json:"until"`
	// Rejoins means that a restore has taken the host's vote since the cordon was granted.
	Rejoins bool `json:"rejoins,omitempty"`
}

// Same reports whether both are one grant. A renewal is a new grant.
func (c Cordon) Same(other Cordon) bool {
	return c.Serial == other.Serial && c.Until.Equal(other.Until)
}

// CordonOf returns the serial of the host's cordon, or 0 if it has none.
func (d ClusterState) CordonOf(host string) uint64 {
	if d.Cordon == nil || d.Cordon.Host != host {
		return 0
	}
	return d.Cordon.Serial
}

// cordonAfter returns the cordon that a restore on that host carries over. The planner picks the cordoned host only
// once its cordon has expired or been given back.
func (d ClusterState) cordonAfter(restoreHost string) *Cordon {
	if d.Cordon == nil || d.Cordon.Host == restoreHost {
		return nil
	}
	kept := *d.Cordon
	// A rescue must not raise the level, which would shut out the hosts of the previous release.
	kept.Rejoins = d.Wants(kept.Host) && d.LevelNeeded() >= LevelIntegrity
	return &kept
}
