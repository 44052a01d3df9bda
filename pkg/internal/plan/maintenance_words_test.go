package plan_test

import (
	"strings"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Sizes are in MiB. A story about space sets the quota to 1000, so that ten of them are one percent.
func (s *story) mib(text string) api.Size { return api.Size(s.number(text)) * api.MiB }

func (s *story) editMaintenance(cfg *api.Cluster, words []string) {
	switch args := words[1:]; words[0] {
	case "quota":
		cfg.Storage.Quota = s.mib(args[0])
	case "timing":
		cfg.Etcd.Timing = api.Timing(args[0])
	case "compaction":
		cfg.Maintenance.Compaction.Mode = api.CompactionMode(args[0])
	case "no-defrag":
		cfg.Maintenance.Defragmentation.Enabled = new(false)
	case "cron-job":
		cfg.Backup.CronJob.Schedule = "@daily"
	case "empty-dir":
		cfg.Storage.Type = api.VolumeEmptyDir
	case "archive":
		cfg.Backup.Continuous.Enabled = true
	case "drills":
		cfg.Backup.Drill.Schedule = "@daily"
	case "no-backups":
		cfg.Backup.Enabled = new(false)
	default:
		s.fatalf("%q is no word for the config", words[0])
	}
}

// Requests and rollouts that a story begins with have this serial.
const serial = 7

func podOf(cfg api.Cluster, image string) state.PodConfig {
	cfg.Image = image
	return state.PodConfigOf(&cfg)
}

// describeMaintenance applies one word about a host's database, pod or snapshots.
func (s *story) describeMaintenance(k *hostBuilder, word, value string) {
	store, pod, backup := &k.state.Store, &k.report.Pod, &k.report.Backup
	switch word {
	case "db": // IN-USE/SIZE
		inUse, size, _ := strings.Cut(value, "/")
		k.state.InUse, k.state.Size = s.mib(inUse), s.mib(size)
	case "unsaved-for", "gap": // its archive is that far behind, or has had a gap for that long
		k.report.Archive = &state.ArchiveState{Checked: true, Unsaved: s.duration(value)}
		if word == "gap" {
			k.report.Archive.GapFor = s.duration(value)
		}
	case "saved-ago":
		k.report.Clock = time.Unix(1e9, 0)
		backup.Taken, backup.Location = k.report.Clock.Add(-s.duration(value)), "a.db"
	case "drill": // due, running or failed
		k.report.Drill = state.DrillState{Due: value != "failed", Running: value == "running"}
		if value == "failed" {
			k.report.Drill.Ended, k.report.Drill.Failure = time.Unix(1e9, 0), "a piece is damaged"
		}
	case "slow":
		k.state.WhySlow = "its disk is slow"
	case "version":
		k.report.Version = value
	case "gateway": // its own has this version, or is of the first release
		g := state.Gateway{Host: k.Name, Address: k.Address}
		if value != "" {
			g.Release = state.Release{Version: value, Level: state.CurrentLevel}
		}
		k.state.Gateways = []state.Gateway{g}
	case "set-aside-gib":
		k.report.SetAside = state.SetAside{Paths: []string{"/data/set-aside/1", "/data/set-aside/2"}, Size: api.Size(s.number(value)) * api.GiB}
	case "disk":
		store.DiskFree = s.mib(value)
	case "quota":
		k.state.Settings.Quota = s.mib(value)
	case "timing":
		k.state.Settings.Timing = api.Timing(value)
	case "revisions": // COMPACTED,RETAINED,RECENT,NEWEST
		n := strings.Split(value, ",")
		for i, field := range []*int64{&store.Compacted, &store.Retained, &store.Recent, &store.Revision} {
			*field = int64(s.number(n[i]))
		}
	case "compacted": // by anyone, that long ago
		store.CompactedAgo = s.duration(value)
	case "by-others":
		store.OthersCompactedAgo = s.duration(value)
	case "compacting":
		store.Compacting = true
	case "nospace":
		store.Alarms = append(store.Alarms, state.Alarm{Member: idOf(value), Kind: state.NoSpace})
	case "corrupt":
		store.Alarms = append(store.Alarms, state.Alarm{Member: idOf(value), Kind: state.Corrupt})
	case "prefix":
		store.Prefixes = []state.PrefixUsage{{Prefix: value, Size: 900 * api.MiB}}
	case "streaming":
		store.Streams = 1
	case "defragmenting":
		store.Defrag.Running = true
	case "defragged-recently":
		store.Defrag.DoneRecently = true
	case "defragged-under-alarm":
		store.Defrag.DoneUnderAlarm, store.Defrag.DoneRecently = true, true
	case "served":
		store.Defrag.Served = serial
	case "defrag-failed":
		store.Defrag.Failure = "input/output error"
	case "pod":
		pod.Revision = podOf(s.cluster.Config, value).Revision()
	case "candidate":
		pod.Candidate = podOf(s.cluster.Config, value).Revision()
	case "switching":
		pod.Switching = true
	case "pod-failed": // at that version of the config
		pod.Failure, pod.FailedAt = "it never served", s.number(value)
	case "due":
		backup.Due = true
	case "overdue":
		backup.Due, backup.Overdue = true, true
	case "saved": // at that hour
		backup.Taken, backup.Location = time.Unix(0, 0).Add(s.duration(value)), "/backups/"+value
	case "saved-for-rollout":
		backup.Served = serial
	case "saving":
		backup.Running = true
	case "save-hangs":
		backup.Running, backup.RunningFor = true, 5*time.Second
	case "holds": // the snapshot of that hour, which another host saved
		backup.Taken, backup.Location, backup.Held = time.Unix(0, 0).Add(s.duration(value)), "/backups/"+value, true
	case "store-lacks":
		backup.Missing = "its store no longer holds a sound /backups/" + value
	case "looking":
		backup.Looking = true
	case "uncopied":
		backup.Uncopied = true
	case "fork": // of that timeline
		backup.Fork = &state.Fork{Of: int(s.number(value)), Next: int(s.number(value)) + 1, Revision: 90, Time: time.Unix(0, 0)}
	case "unpruned":
		backup.Unpruned = "deleting is denied"
	case "save-failed":
		backup.Failure, backup.BackingOff = "the store is full", true
	default:
		s.describeMigration(k, word, value)
	}
}
