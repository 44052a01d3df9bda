package api

import (
	"net/url"
	"slices"
	"strings"
)

// Backup configures the snapshots that the nodes take by themselves.
type Backup struct {
	Enabled  *bool    `json:"enabled,omitempty"`
	Schedule Schedule `json:"schedule,omitempty"`
	// Store is a directory on the nodes, or a file:// or s3:// URL.
	Store    string `json:"store,omitempty"`
	Keep     uint16 `json:"keep,omitempty"`
	Compress bool   `json:"compress,omitempty"`
	// Recipients are the age public keys that snapshots are encrypted to.
	Recipients []string `json:"recipients,omitempty"`
}

// On reports whether backups are scheduled, which they are unless turned off.
func (b Backup) On() bool { return b.Enabled == nil || *b.Enabled }

// Dir returns the store's directory, or "" if it is not one.
func (b Backup) Dir() string {
	if u, err := url.Parse(b.Store); err == nil && u.Scheme == "file" {
		return u.Path
	} else if strings.Contains(b.Store, "://") {
		return ""
	}
	return b.Store
}

func (c *Cluster) defaultBackup() {
	setDefault(&c.Backup.Enabled, new(true))
	setDefault(&c.Backup.Schedule, "0 */6 * * *")
	setDefault(&c.Backup.Store, "/var/lib/etcdpivot-backups")
	setDefault(&c.Backup.Keep, 4)
}

func (c *Cluster) checkBackup(ps *Problems) {
	if _, err := c.Backup.Schedule.parse(); err != nil {
		ps.add("backup.schedule", "%v", err)
	}
	dir := c.Backup.Dir()
	ps.checkPath("backup.store", dir)
	if dir != "" && slices.ContainsFunc(c.Hosts(), func(h Node) bool { return overlap(dir, c.VolumeOf(h.Name).DataDir) }) {
		ps.add("backup.store", "overlaps a data directory; keep them apart, so that losing one does not lose the other")
	}
}
