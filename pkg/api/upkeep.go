package api

import (
	"cmp"
	"fmt"
	"time"

	"github.com/robfig/cron/v3"
)

// Etcd holds the settings that, like storage.quota, take a restart of each member to change.
type Etcd struct {
	Timing Timing `json:"timing,omitempty"`
	Tuning `json:",inline"`
}

// Timing is a profile of raft's heartbeat and election timeout.
type Timing string

// The values of Timing.
const (
	TimingStandard Timing = "Standard"
	TimingSlow     Timing = "Slow"
)

// Maintenance says how the database is kept small.
type Maintenance struct {
	Compaction      Compaction      `json:"compaction,omitzero"`
	Defragmentation Defragmentation `json:"defragmentation,omitzero"`
}

// Compaction says when old revisions are dropped.
type Compaction struct {
	Mode      CompactionMode `json:"mode,omitempty"`
	Retention Duration       `json:"retention,omitempty"`
	Revisions uint32         `json:"revisions,omitempty"`
}

// CompactionMode says who compacts, and by what measure.
type CompactionMode string

// The values of CompactionMode.
const (
	CompactionAuto     CompactionMode = "Auto"
	CompactionPeriodic CompactionMode = "Periodic"
	CompactionRevision CompactionMode = "Revision"
	CompactionOff      CompactionMode = "Off"
)

// Defragmentation says when free space is given back.
type Defragmentation struct {
	Enabled     *bool  `json:"enabled,omitempty"`
	FreePercent uint8  `json:"freePercent,omitempty"`
	MinFree     Size   `json:"minFree,omitempty"`
	Window      Window `json:"window,omitzero"`
}

// On reports whether defragmentation is automatic, which it is unless turned off.
func (d Defragmentation) On() bool { return d.Enabled == nil || *d.Enabled }

// Window is a recurring maintenance window. Without a schedule it is always open.
type Window struct {
	Schedule Schedule `json:"schedule,omitempty"`
	Duration Duration `json:"duration,omitempty"`
}

// Open reports whether the window began less than its duration ago.
func (w Window) Open(now time.Time) bool {
	return w.Schedule == "" || w.Schedule.Due(now.Add(-time.Duration(w.Duration)), now)
}

// Schedule is a cron expression, in UTC unless it starts with CRON_TZ=.
type Schedule string

// Due reports whether a scheduled time lies after last, and not after now.
func (s Schedule) Due(last, now time.Time) bool {
	parsed, err := s.parse()
	return err == nil && !parsed.Next(last.UTC()).After(now)
}

func (s Schedule) parse() (parsed cron.Schedule, err error) {
	// The parser panics on a time zone that nothing follows.
	defer func() {
		if recover() != nil || err != nil || parsed.Next(time.Now()).IsZero() {
			err = fmt.Errorf(`%q is not a schedule that ever comes; write five cron fields such as "0 2 * * *", or @daily`, string(s))
		}
	}()
	return cron.ParseStandard(string(s))
}

// Certificates configures the certificates that each host issues for itself.
type Certificates struct {
	Lifetime Duration `json:"lifetime,omitempty"`
}

func (c *Cluster) defaultUpkeep() {
	setDefault(&c.Etcd.Timing, TimingStandard)
	setDefault(&c.Certificates.Lifetime, Duration(365*24*time.Hour))
	compaction, defrag := &c.Maintenance.Compaction, &c.Maintenance.Defragmentation
	setDefault(&compaction.Mode, CompactionAuto)
	setDefault(&compaction.Retention, Duration(30*time.Minute))
	setDefault(&compaction.Revisions, 100_000)
	setDefault(&defrag.Enabled, new(true))
	setDefault(&defrag.FreePercent, 45)
	setDefault(&defrag.MinFree, 100*MiB)
	if defrag.Window.Schedule != "" {
		defrag.Window.Duration = cmp.Or(defrag.Window.Duration, Duration(time.Hour))
	}
}

func (c *Cluster) checkUpkeep(ps *Problems) {
	oneOf(ps, "etcd.timing", c.Etcd.Timing, TimingStandard, TimingSlow)
	if c.Certificates.Lifetime < Duration(6*time.Second) {
		ps.add("certificates.lifetime", "%s leaves no time to renew; write one such as 365d, and at least 6s", c.Certificates.Lifetime)
	}
	compaction, defrag := c.Maintenance.Compaction, c.Maintenance.Defragmentation
	oneOf(ps, "maintenance.compaction.mode", compaction.Mode, CompactionAuto, CompactionPeriodic, CompactionRevision, CompactionOff)
	if defrag.FreePercent > 99 {
		ps.add("maintenance.defragmentation.freePercent", "%d%% is never free; write 1 to 99", defrag.FreePercent)
	}
	const window = "maintenance.defragmentation.window.schedule"
	if defrag.Window.Schedule == "" && defrag.Window.Duration != 0 {
		ps.add(window, `is missing; say when the window opens, such as "0 2 * * *"`)
	} else if defrag.Window.Schedule != "" {
		ps.checkCalendar(window, defrag.Window.Schedule)
	}
}

// checkCalendar refuses "@every", which names no time of day.
func (ps *Problems) checkCalendar(field string, s Schedule) {
	parsed, err := s.parse()
	if _, interval := parsed.(cron.ConstantDelaySchedule); interval {
		ps.add(field, `%q is an interval; write five cron fields such as "0 2 * * *"`, string(s))
	} else if err != nil {
		ps.add(field, "%v", err)
	}
}
