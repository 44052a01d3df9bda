package state

import (
	"slices"
	"strings"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

// Feature names something in the cluster state that an earlier release would drop or reject.
// Messages show the name, so it is spelled as the user writes it. It never changes.
type Feature string

// Features is a set of features. That of the first release is empty.
type Features []Feature

type feature struct {
	name Feature
	// used reports whether a state has the feature at anything but its default.
	used func(ClusterState) bool
	// carry copies the feature's fields into a state whose sender has dropped them.
	// It is nil for a new value of an old field, which such a sender rejects and never drops.
	carry func(to *ClusterState, from ClusterState)
	// urgent lets it turn on while a host is off, because a leak cannot wait for a repair.
	urgent bool
	// gateways means that every gateway must understand it too.
	gateways bool
}

// features has a row for each addition to ClusterState and its config since the first release. See docs/versions.md.
var features = []feature{
	{name: "addressing= in a store's URL", used: usesAddressing},
	{name: "backup.cronJob without credentialsSecret", used: usesCronJobRole},
	{
		name:  "backup.s3",
		used:  func(d ClusterState) bool { return d.Config.Backup.S3 != api.S3{} },
		carry: func(to *ClusterState, from ClusterState) { to.Config.Backup.S3 = from.Config.Backup.S3 },
	},
	{
		name:  "backup.continuous",
		used:  func(d ClusterState) bool { return d.Config.Backup.Continuous != api.Continuous{} },
		carry: func(to *ClusterState, from ClusterState) { to.Config.Backup.Continuous = from.Config.Backup.Continuous },
	},
	{
		name:  "backup.drill",
		used:  func(d ClusterState) bool { return d.Config.Backup.Drill != api.Drill{} },
		carry: func(to *ClusterState, from ClusterState) { to.Config.Backup.Drill = from.Config.Backup.Drill },
	},
	{
		name: "clientPort",
		used: func(d ClusterState) bool {
			return len(d.Config.ClientPort.ExtraAddresses)+len(d.Config.ClientPort.ExtraNames) > 0
		},
		carry: func(to *ClusterState, from ClusterState) { to.Config.ClientPort = from.Config.ClientPort },
	},
	{
		name:  MigrationFeature,
		used:  func(d ClusterState) bool { return d.Migration != nil },
		carry: func(to *ClusterState, from ClusterState) { to.Migration = from.Migration },
	},
	{name: ReplicasFeature, used: usesReplicas, carry: carryReplicas},
	{
		name:  CordonFeature,
		used:  func(d ClusterState) bool { return d.Cordon != nil },
		carry: func(to *ClusterState, from ClusterState) { to.Cordon = from.Cordon },
	},
	{
		name:   RevocationFeature,
		used:   func(d ClusterState) bool { return len(d.Revocations) > 0 },
		carry:  func(to *ClusterState, from ClusterState) { to.Revocations = from.Revocations },
		urgent: true,
	},
	{
		name:   RotationFeature,
		used:   func(d ClusterState) bool { return d.Rotation != nil },
		carry:  func(to *ClusterState, from ClusterState) { to.Rotation, to.Root = from.Rotation, from.Root },
		urgent: true,
	},
	{
		name:  "tls",
		used:  func(d ClusterState) bool { return d.Config.TLS.MinVersion != "" || len(d.Config.TLS.CipherSuites) > 0 },
		carry: func(to *ClusterState, from ClusterState) { to.Config.TLS = from.Config.TLS },
	},
	{
		name:  "a setting under etcd other than timing",
		used:  func(d ClusterState) bool { return d.Config.Etcd.Tuning != api.Tuning{} },
		carry: func(to *ClusterState, from ClusterState) { to.Config.Etcd.Tuning = from.Config.Etcd.Tuning },
	},
	{
		name:  "log",
		used:  func(d ClusterState) bool { return d.Config.Log != api.Log{} },
		carry: func(to *ClusterState, from ClusterState) { to.Config.Log = from.Config.Log },
	},
	{name: "pods", used: usesPodSettings, carry: carryPodSettings},
}

func usesPodSettings(d ClusterState) bool {
	return !d.Config.Pods.Node.IsZero() || !d.Config.Pods.Gateway.IsZero() || d.Rollout != nil && !d.Rollout.From.Settings.IsZero()
}

func carryPodSettings(to *ClusterState, from ClusterState) {
	if to.Config.Pods = from.Config.Pods; to.Rollout != nil && from.Rollout != nil {
		rollout := *to.Rollout
		rollout.From.Settings = from.Rollout.From.Settings
		to.Rollout = &rollout
	}
}

func usesAddressing(d ClusterState) bool {
	stores := []string{d.Config.Backup.Store, d.Config.Backup.CronJob.Store}
	if d.Rollout != nil {
		// A rollout that fails puts this store back, whichever release the hosts run by then.
		stores = append(stores, d.Rollout.From.BackupStore)
	}
	return slices.ContainsFunc(stores, func(text string) bool {
		store, _ := api.ParseStore(text)
		return store.Addressing != ""
	})
}

func usesCronJobRole(d ClusterState) bool {
	job := d.Config.Backup.CronJob
	return job.Schedule != "" && job.Volume == api.BackupVolume{} && job.CredentialsSecret == ""
}

// Understood lists the features of this release.
func Understood() Features {
	names := make(Features, len(features))
	for i, f := range features {
		names[i] = f.name
	}
	return names
}

// Without returns the features of f that are not in other.
func (f Features) Without(other Features) Features {
	return slices.DeleteFunc(slices.Clone(f), func(name Feature) bool { return slices.Contains(other, name) })
}

// Urgent reports whether all of these features may turn on while a host is off.
func (f Features) Urgent() bool {
	return !slices.ContainsFunc(features, func(row feature) bool { return !row.urgent && slices.Contains(f, row.name) })
}

// CheckUnderstands refuses the features that need a newer gateway.
func (g Gateway) CheckUnderstands(used Features) error {
	for _, f := range features {
		if f.gateways && slices.Contains(used.Without(g.Release.Understands), f.name) {
			return fail.Unsafe.Errorf(`%s needs a newer gateway than the one on %s; run "etcdpivot gateway replace" there first`, f.name, g.Host)
		}
	}
	return nil
}

// String lists the names in a clause.
func (f Features) String() string {
	names := make([]string, len(f))
	for i, name := range f {
		names[i] = string(name)
	}
	return strings.Join(names, " and ")
}

// WithFeaturesListed returns d with Features set to those that it uses.
func (d ClusterState) WithFeaturesListed() ClusterState {
	d.Features = nil
	for _, f := range features {
		if f.used(d) {
			d.Features = append(d.Features, f.name)
		}
	}
	return d
}

// CarriedOver returns d, which a command has sent, with current's values for the features that the command does not understand.
func (d ClusterState) CarriedOver(current ClusterState, understands Features) ClusterState {
	for _, f := range features {
		if f.carry != nil && !slices.Contains(understands, f.name) {
			f.carry(&d, current)
		}
	}
	return d.WithFeaturesListed()
}

// CheckUnderstoodBy refuses to let a release hold d if it could drop part of it. Who names the host that runs that release.
func (d ClusterState) CheckUnderstoodBy(who string, understands Features) error {
	if missing := d.Features.Without(understands); len(missing) > 0 {
		return fail.Unsafe.Errorf("the cluster uses %s, which the etcdpivot on %s does not understand; upgrade it there", missing, who)
	}
	return nil
}

// LeaderTooOld is the refusal of a change that needs these features.
func LeaderTooOld(needs Features) error {
	return fail.Unsafe.Errorf("%s can be used only once every host understands it, and the etcdpivot on the leader does not; upgrade every host first", needs)
}
