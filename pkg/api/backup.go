package api

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
)

// Backup configures the snapshots that the nodes take by themselves.
type Backup struct {
	Enabled  *bool    `json:"enabled,omitempty"`
	Schedule Schedule `json:"schedule,omitempty"`
	// Store is a directory on the nodes, or a file:// or s3:// URL.
	Store string `json:"store,omitempty"`
	Keep  uint16 `json:"keep,omitempty"`
	// KeepDaily and KeepWeekly are of how many days and weeks the newest scheduled snapshot is kept, beside the newest Keep.
	KeepDaily  *uint16 `json:"keepDaily,omitempty"`
	KeepWeekly *uint16 `json:"keepWeekly,omitempty"`
	Compress   bool    `json:"compress,omitempty"`
	// Recipients are the age public keys that snapshots are encrypted to.
	Recipients []string   `json:"recipients,omitempty"`
	S3         S3         `json:"s3,omitzero"`
	CronJob    CronJob    `json:"cronJob,omitzero"`
	Continuous Continuous `json:"continuous,omitzero"`
	Drill      Drill      `json:"drill,omitzero"`
}

// Continuous configures the archive of every change between the snapshots. It needs a store that all nodes share.
type Continuous struct {
	Enabled bool `json:"enabled,omitempty"`
	// Interval is the longest that a change waits before its upload starts.
	Interval Duration `json:"interval,omitempty"`
	// Window is how far back every change can be restored, at least.
	Window Duration `json:"window,omitempty"`
}

// Reach returns the window, or its default.
func (c Continuous) Reach() time.Duration { return cmp.Or(time.Duration(c.Window), 24*time.Hour) }

// Every returns the interval, or its default.
func (c Continuous) Every() time.Duration { return cmp.Or(time.Duration(c.Interval), 2*time.Second) }

// Drill configures trial restores of the newest backup. They are off without a schedule.
type Drill struct {
	Schedule Schedule `json:"schedule,omitempty"`
}

// CronJob configures backups that a Kubernetes CronJob takes from outside the members. It is off without a schedule.
type CronJob struct {
	Schedule Schedule `json:"schedule,omitempty"`
	// Store is an s3:// URL, or the directory in the pod at which Volume is mounted.
	Store  string       `json:"store,omitempty"`
	Keep   uint16       `json:"keep,omitempty"`
	Volume BackupVolume `json:"volume,omitzero"`
	// CredentialsSecret names a Secret whose keys become the pod's environment. Without one, the pod uses its role.
	CredentialsSecret string `json:"credentialsSecret,omitempty"`
	// NodeSelector lists labels as KEY=VALUE.
	NodeSelector []string     `json:"nodeSelector,omitempty"`
	Tolerations  []Toleration `json:"tolerations,omitempty"`
}

// BackupVolume is the CronJob's own volume. At most one field is set.
type BackupVolume struct {
	PersistentVolumeClaim string `json:"persistentVolumeClaim,omitempty"`
	HostPath              string `json:"hostPath,omitempty"`
}

// Toleration is a Kubernetes toleration without tolerationSeconds.
type Toleration struct {
	Key      string `json:"key,omitempty"`
	Operator string `json:"operator,omitempty"`
	Value    string `json:"value,omitempty"`
	Effect   string `json:"effect,omitempty"`
}

// CronJobCertificates is where the CronJob's pod finds its client certificate.
const CronJobCertificates = "/etc/etcdpivot-client"

// CronJobName names the CronJob and the Secret with its certificate, both in publish.namespace.
func (c *Cluster) CronJobName() string { return c.Publish.Name + "-backup" }

// On reports whether backups are scheduled, which they are unless turned off.
func (b Backup) On() bool { return b.Enabled == nil || *b.Enabled }

// Daily returns KeepDaily, or its default.
func (b Backup) Daily() int { return int(*cmp.Or(b.KeepDaily, new(uint16(7)))) }

// Weekly returns KeepWeekly, or its default.
func (b Backup) Weekly() int { return int(*cmp.Or(b.KeepWeekly, new(uint16(4)))) }

// Dir returns the store's directory, or "" if it is not one.
func (b Backup) Dir() string {
	store, _ := ParseStore(b.Store)
	return store.Dir
}

func (c *Cluster) defaultBackup() {
	setDefault(&c.Backup.Enabled, new(true))
	setDefault(&c.Backup.Schedule, "0 */6 * * *")
	setDefault(&c.Backup.Store, "/var/lib/etcdpivot-backups")
	setDefault(&c.Backup.Keep, 4)
	if job := &c.Backup.CronJob; job.Schedule != "" {
		setDefault(&job.Keep, c.Backup.Keep)
		if job.Volume != (BackupVolume{}) {
			setDefault(&job.Store, "/backups")
		}
	}
}

func (c *Cluster) checkBackup(ps *Problems) {
	if _, err := c.Backup.Schedule.parse(); err != nil {
		ps.add("backup.schedule", "%v", err)
	}
	if _, err := ParseRecipients(c.Backup.Recipients); err != nil {
		ps.add("backup.recipients", "%v", err)
	}
	if _, err := ParseStore(c.Backup.Store); err != nil {
		ps.add("backup.store", "%v", err)
	}
	c.checkBackupDir(ps, "backup.store", c.Backup.Dir())
	c.Backup.S3.check(ps)
	if every := c.Backup.Continuous.Every(); every < time.Second || every > time.Hour {
		ps.add("backup.continuous.interval", "is %s; write from 1s to 1h", every)
	}
	if continuous := c.Backup.Continuous; continuous.Reach() < continuous.Every() {
		ps.add("backup.continuous.window", "is %s, which is less than the interval; write how far back you want to restore, such as 72h", continuous.Reach())
	}
	if _, err := c.Backup.Drill.Schedule.parse(); err != nil && c.Backup.Drill.Schedule != "" {
		ps.add("backup.drill.schedule", "%v", err)
	}
	if !c.Backup.On() && (c.Backup.Continuous.Enabled || c.Backup.Drill.Schedule != "") {
		ps.add("backup.enabled", "is false, and the archive and the drills start from the nodes' snapshots; set it to true, or turn those off")
	}
	c.checkCronJob(ps)
}

func (c *Cluster) checkBackupDir(ps *Problems, field, dir string) {
	ps.checkPath(field, dir)
	if dir != "" && slices.ContainsFunc(c.Hosts(), func(h Node) bool { return overlap(dir, c.VolumeOf(h.Name).DataDir) }) {
		ps.add(field, "overlaps a data directory; keep them apart, so that losing one does not lose the other")
	}
}

func (c *Cluster) checkCronJob(ps *Problems) {
	const field, longestName = "backup.cronJob", 52
	job := c.Backup.CronJob
	if job.Schedule == "" {
		if !reflect.ValueOf(job).IsZero() {
			ps.add(field+".schedule", `is missing; say when the job runs, such as "0 3 * * *"`)
		}
		return
	}
	ps.checkCalendar(field+".schedule", job.Schedule)
	if !c.Publish.On() {
		ps.add(field, "finds etcd through the published Service; set publish.enabled: true, or remove the job")
	}
	if over := len(c.CronJobName()) - longestName; over > 0 {
		ps.add("publish.name", "is too long to name a CronJob after; shorten it by %d characters", over)
	}
	if name := job.CredentialsSecret; name != "" && len(validation.IsDNS1123Subdomain(name)) > 0 {
		ps.add(field+".credentialsSecret", "is not a Secret's name; write the name, in lower case, and keep the credentials in the Secret")
	}
	c.checkCronJobStore(ps)
	job.checkPlacement(ps)
}

func (c *Cluster) checkCronJobStore(ps *Problems) {
	const field = "backup.cronJob"
	job := c.Backup.CronJob
	claim, hostPath := job.Volume.PersistentVolumeClaim, job.Volume.HostPath
	switch store, err := ParseStore(job.Store); {
	case job.Store == "":
		ps.add(field+".store", "is missing; write an s3:// URL, or give the job a volume")
	case err != nil:
		ps.add(field+".store", "%v", err)
	case store.Bucket != "" && claim+hostPath != "":
		ps.add(field+".volume", "is of no use with an s3:// store; remove one of them")
	case store.Bucket != "":
	case claim+hostPath == "":
		ps.add(field+".volume", "is missing, so snapshots would vanish with the pod; give a persistentVolumeClaim or a hostPath")
	case overlap(store.Dir, CronJobCertificates):
		ps.add(field+".store", "overlaps %s, where the pod has its certificate; leave it out, or write another directory", CronJobCertificates)
	default:
		ps.checkPath(field+".store", store.Dir)
	}
	switch {
	case claim != "" && hostPath != "":
		ps.add(field+".volume", "has both a persistentVolumeClaim and a hostPath; keep one")
	case claim != "" && len(validation.IsDNS1123Subdomain(claim)) > 0:
		ps.add(field+".volume.persistentVolumeClaim", "%q cannot name a claim; use lower-case letters, digits, dashes and dots", claim)
	case hostPath != "" && len(job.NodeSelector) == 0:
		ps.add(field+".nodeSelector", "is missing, so snapshots would be strewn over the nodes; select the one with the hostPath, as in kubernetes.io/hostname=NAME")
	}
	c.checkBackupDir(ps, field+".volume.hostPath", hostPath)
}

func (j CronJob) checkPlacement(ps *Problems) {
	var keys []string
	for i, label := range j.NodeSelector {
		field := fmt.Sprintf("backup.cronJob.nodeSelector[%d]", i)
		key, value, ok := strings.Cut(label, "=")
		if !ok || len(validation.IsQualifiedName(key))+len(validation.IsValidLabelValue(value)) > 0 {
			ps.add(field, "%q is not a label; write KEY=VALUE, such as kubernetes.io/hostname=backup-1", label)
		} else if slices.Contains(keys, key) {
			ps.add(field, "%s is already selected, and a node has one value for it; keep one", key)
		}
		keys = append(keys, key)
	}
	for i, t := range j.Tolerations {
		field := fmt.Sprintf("backup.cronJob.tolerations[%d]", i)
		oneOf(ps, field+".operator", cmp.Or(t.Operator, "Equal"), "Equal", "Exists")
		if t.Effect != "" {
			oneOf(ps, field+".effect", t.Effect, "NoSchedule", "PreferNoSchedule", "NoExecute")
		}
		switch exists := t.Operator == "Exists"; {
		case (t.Key != "" || !exists) && len(validation.IsQualifiedName(t.Key)) > 0:
			ps.add(field+".key", "%q is not a taint's key; write one such as dedicated, or none with operator: Exists", t.Key)
		case exists && t.Value != "":
			ps.add(field+".value", "is set beside operator: Exists; remove one of them")
		case len(validation.IsValidLabelValue(t.Value)) > 0:
			ps.add(field+".value", "%q is not a taint's value; use up to 63 letters, digits, dashes, underscores and dots", t.Value)
		}
	}
}
