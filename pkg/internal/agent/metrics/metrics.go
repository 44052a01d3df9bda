// Package metrics turns what an agent knows into Prometheus's metrics, at the time of the scrape.
package metrics

import (
	"cmp"
	"crypto/x509"
	"math"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Sources is what one scrape reads.
type Sources struct {
	Status api.Status
	Report state.Report
	Bundle bundle.Dir
	// Publisher is the client certificate of the host's kubeconfig, if it has one.
	Publisher *x509.Certificate
}

// NewCollector returns a collector that calls read once for each scrape.
func NewCollector(read func() Sources) prometheus.Collector { return collector(read) }

type collector func() Sources

// Describe names nothing, since which metrics there are depends on the host's state.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (read collector) Collect(out chan<- prometheus.Metric) {
	s, g := read(), gauges(out)
	g.add("build_info", "The version that runs, and the cluster's name.", 1, "version", s.Report.Version, "cluster", s.Report.State.Config.Name)
	g.certificates(s.Bundle, time.Duration(s.Report.State.Config.Certificates.Lifetime))
	if s.Publisher != nil {
		g.expiry(pki.KindPublisher, s.Publisher)
	}
	if s.Status.Stage != "" {
		g.cluster(s.Status)
		g.machines(s.Status)
	}
	g.add("rolled_back", "1 from the rollback of a rollout until the next apply.", oneIf(s.Report.State.RolledBack != ""))
	if m := s.Report.Member; m != nil && m.Size > 0 {
		g.database(*m)
	}
}

type gauges chan<- prometheus.Metric

// add takes labels as pairs of name and value.
func (g gauges) add(name, help string, value float64, labels ...string) {
	var names, values []string
	for pair := range slices.Chunk(labels, 2) {
		names, values = append(names, pair[0]), append(values, pair[1])
	}
	g <- prometheus.MustNewConstMetric(prometheus.NewDesc("etcdpivot_"+name, help, names, nil), prometheus.GaugeValue, value, values...)
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

func (g gauges) cluster(s api.Status) {
	for _, stage := range api.Stages() {
		g.add("stage", "1 for the stage that the install is at.", oneIf(s.Stage == stage), "stage", string(stage))
	}
	for _, c := range s.Conditions {
		for _, status := range []api.ConditionStatus{api.True, api.False, api.Unknown} {
			// A feature that is turned off is no failure to alert on.
			holds := c.Status == status && c.Reason != api.ReasonDisabled
			g.add("condition", "1 for each condition's status, as this host sees it; all 0 if the feature is off.", oneIf(holds), "type", string(c.Type), "status", string(status))
		}
	}
	for _, kind := range []state.AlarmKind{state.NoSpace, state.Corrupt} {
		stands := slices.ContainsFunc(s.Alarms, func(a api.Alarm) bool { return a.Type == string(kind) })
		g.add("alarm", "1 while an alarm of etcd's stands.", oneIf(stands), "type", string(kind))
	}
	for _, stage := range []api.RootRotation{api.RotationPrepared, api.RotationSwitched} {
		g.add("root_rotation", "1 for the stage that a replacement of the root is at; all 0 if none is under way.", oneIf(s.RootRotation == stage), "stage", string(stage))
	}
	for _, h := range s.Hosts {
		// A host that has been damaged twice has two entries, and the later one counts.
		var last api.DifferenceStatus
		for _, d := range s.Differences {
			if d.Host == h.Name {
				last = d
			}
		}
		for _, became := range []api.DifferenceState{api.DifferenceDisputed, api.DifferenceOutvoted, api.DifferenceReplaced} {
			var found int64
			if last.State == became {
				found = last.Found.Unix()
			}
			g.add("data_difference_timestamp_seconds", "When a member's data was last found to differ, under what has become of it; otherwise 0.",
				float64(found), "host", h.Name, "state", string(became))
		}
	}
	if s.Archive != nil {
		g.add("archive_unsaved_seconds", "The age of the oldest change that the continuous archive could not restore.", s.Archive.UnsavedSeconds)
	}
	if s.LastBackup != nil {
		g.add("backup_age_seconds", "The age of the newest snapshot that the nodes have taken, and that a store is seen to hold.", fault.Now().Sub(s.LastBackup.Taken).Seconds())
	}
}

func (g gauges) machines(s api.Status) {
	for _, h := range s.Hosts {
		g.add("cordoned", "1 for the host that holds the cordon.", oneIf(s.Cordon != nil && s.Cordon.Host == h.Name), "host", h.Name)
		g.add("standby", "1 for a host that waits for a node to leave.", oneIf(h.Standby), "host", h.Name)
	}
	g.add("planned_outage", "1 while the cordoned host does not answer and every other voter serves.", oneIf(plannedOutage(s)))
}

// plannedOutage is false as soon as a second voter is down, so that a cordon never silences the alerts about that one.
func plannedOutage(s api.Status) bool {
	if s.Cordon == nil {
		return false
	}
	off := slices.ContainsFunc(s.Hosts, func(h api.HostStatus) bool { return h.Name == s.Cordon.Host && !h.Reachable })
	return off && !slices.ContainsFunc(s.Members, func(m api.MemberStatus) bool {
		return m.Name != s.Cordon.Host && m.Role == api.RoleVoter && !m.Serving
	})
}

func (g gauges) database(m state.MemberReport) {
	store, left := m.Store, math.Inf(1)
	if store.Growth > 0 {
		left = max(float64(m.Settings.Quota-m.InUse), 0) / store.Growth
	}
	g.add("db_size_bytes", "The size of this member's database, which the quota limits.", float64(m.Size))
	g.add("db_in_use_bytes", "The part of it that holds data and history.", float64(m.InUse))
	g.add("db_quota_bytes", "The quota that this member runs with.", float64(m.Settings.Quota))
	g.add("db_full_in_seconds", "When the data will fill the quota, at the last hour's growth; +Inf if it does not grow.", left)
	g.add("disk_free_bytes", "The free space on the database's disk.", float64(store.DiskFree))
	g.add("defrag_needs_bytes", "The free space that a defragmentation needs there.", float64(plan.DefragSpaceNeeded(m.InUse)))
	g.add("compaction_lag_revisions", "The revisions of history that are kept.", float64(store.Revision-store.Compacted))
	g.add("compaction_lag_seconds", "The time since the last compaction, or since this member started.", store.CompactedAgo.Seconds())
	g.add("compactor", "Who compacted last: kube-apiserver, etcdpivot, other or nobody.", 1, "by", cmp.Or(store.Compactor, "nobody"))
}

func (g gauges) certificates(dir bundle.Dir, lifetime time.Duration) {
	for _, file := range dir.HostCertificates() {
		if cert, err := pki.ReadCert(file.Path); err == nil {
			g.expiry(file.Kind, cert)
			if !cert.IsCA {
				// Certificates are backdated, so their own span counts only if they are from before a longer lifetime was set.
				g.add("certificate_lifetime_seconds", "How long each leaf was issued for.", min(lifetime, cert.NotAfter.Sub(cert.NotBefore)).Seconds(), "certificate", string(file.Kind))
			}
		}
	}
}

func (g gauges) expiry(kind pki.Kind, cert *x509.Certificate) {
	g.add("certificate_expiry_timestamp_seconds", "When each certificate of this host ends.", float64(cert.NotAfter.Unix()), "certificate", string(kind))
}
