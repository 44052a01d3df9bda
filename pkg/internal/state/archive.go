package state

import (
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

// ArchiveState is what the leader's host knows of the continuous archive.
type ArchiveState struct {
	// Checked means that the store has been listed. Until then nothing is known of the chain.
	Checked  bool  `json:"checked,omitempty"`
	Revision int64 `json:"revision,omitempty"`
	// Unsaved is the age of the oldest change that cannot be restored from the store.
	Unsaved time.Duration `json:"unsaved,omitempty"`
	// GapFor is how long the archive has been known not to connect to a snapshot.
	GapFor  time.Duration `json:"gapFor,omitempty"`
	Problem string        `json:"problem,omitempty"`
	// Fork is set while the archiver waits for a new timeline.
	Fork *Fork `json:"fork,omitempty"`
	// Shed is the history that it has last given up for lack of room.
	Shed *Shed `json:"shed,omitempty"`
}

// Shed says that backups were pruned before their time, to keep room on a disk.
type Shed struct {
	At   time.Time `json:"at"`
	Size api.Size  `json:"size"`
	// Why names the room that was kept.
	Why string `json:"why"`
}

// DrillState is a host's last trial restore.
type DrillState struct {
	Ended    time.Time `json:"ended,omitzero"`
	Revision int64     `json:"revision,omitempty"`
	Failure  string    `json:"failure,omitempty"`
	// Due means that, by the host's clock, a scheduled time has passed since Ended.
	Due     bool `json:"due,omitempty"`
	Running bool `json:"running,omitempty"`
}

// ChangesRequest asks a member of that cluster for the revisions from one on. From 0 asks only for its newest revision.
type ChangesRequest struct {
	Cluster api.ID `json:"cluster"`
	From    int64  `json:"from"`
}

// Changes are whole revisions, as the records of an archive segment.
type Changes struct {
	Records []byte `json:"records,omitempty"`
	// Last is the last revision in Records, and Newest the member's own.
	Last   int64 `json:"last,omitempty"`
	Newest int64 `json:"newest"`
	// Sum is that of the Tip at Last.
	Sum uint64 `json:"sum,omitempty"`
	// Resume is set instead if the revision that was asked for cannot be had. It is the next that can.
	Resume int64 `json:"resume,omitempty"`
}

// StoreProbe names a file that one host has written into a directory store, for the others to look for.
type StoreProbe struct {
	Dir  string `json:"dir"`
	Name string `json:"name"`
}

// StoredFile is an object in a backup store. Its name is relative to the store.
type StoredFile struct {
	Name     string    `json:"name"`
	Size     int64     `json:"size"`
	Modified time.Time `json:"modified"`
}

// StoreRequest asks a host what its directory store holds of the cluster.
type StoreRequest struct {
	// Cached is content with the host's last listing, which leaves out the archive.
	Cached bool `json:"cached,omitempty"`
	// Changed says that the caller's own store has changed, so that there may be something to copy.
	Changed bool `json:"changed,omitempty"`
}

// BackUpRequest asks for a snapshot. Its value is the serial of the rollout or the repair that waits for it.
type BackUpRequest struct {
	Fenced[uint64]
	// Unscheduled means that an event calls for it, and not the schedule.
	Unscheduled bool `json:"unscheduled,omitempty"`
}
