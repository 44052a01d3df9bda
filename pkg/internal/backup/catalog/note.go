package catalog

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Reason says why a snapshot was taken, which decides how long it is kept.
type Reason string

// The reasons.
const (
	Schedule Reason = "Schedule"
	// Event is a rollout, a restore, a repair or a gap in the archive.
	Event  Reason = "Event"
	Manual Reason = "Manual"
	// Job is a command that runs on a schedule of its own, such as the CronJob.
	Job Reason = "Job"
	// Found is a snapshot that came without a note. It counts as scheduled.
	Found Reason = "Found"
)

// Scheduled reports whether the snapshot is part of the nodes' history by day and week.
func (r Reason) Scheduled() bool { return r == Schedule || r == Found }

// Note repeats what a snapshot says of itself, so that a listing shows it without a download or a private key.
// It is stored as the name of an empty object.
type Note struct {
	Origin state.Origin `json:"origin,omitzero"`
	// Reason is empty if the snapshot has no note.
	Reason Reason `json:"reason,omitempty"`
	// Revision is one that the snapshot has reached, or 0 if that is unknown. Fingerprint is the sum of its state.Tip.
	Revision    int64  `json:"revision,omitempty"`
	Fingerprint uint64 `json:"-"`
	// Sum is the hash of the stored bytes, or 0 if that is unknown.
	Sum uint64 `json:"-"`
}

var notePattern = regexp.MustCompile(`^_([A-Za-z]+)_([0-9a-f]+)_([0-9a-f]+)_(\d+)_([0-9a-f]+)_(\d+)_([0-9a-f]+)_(\d+)_([0-9a-f]+)\.v1\.note$`)

// key is how the names of a snapshot's notes begin: with its own name, less the cluster's.
func (s Snapshot) key() string { return s.Name[len(shorten(s.Cluster))+1:] }

// NoteName returns the name of its note in the store.
func (s Snapshot) NoteName() string {
	o := s.Origin
	return fmt.Sprintf("%s/%s_%s_%s_%s_%d_%s_%d_%x_%d_%x.v1.note",
		NotesDir(s.Cluster), s.key(), s.Reason, o.Lineage, o.ID, o.Timeline, o.Parent, s.Revision, s.Fingerprint, s.Size, s.Sum)
}

// VerdictName returns the name of the note that says what was found when a suspect snapshot was read. It holds until the file is modified again.
func (s Snapshot) VerdictName(sound bool) string {
	verdict := "damaged"
	if sound {
		verdict = "sound"
	}
	return fmt.Sprintf("%s/%s_%d.v1.%s", NotesDir(s.Cluster), s.key(), s.Modified.UnixNano(), verdict)
}

// annotate applies the notes that one store has for the snapshot.
func (s *Snapshot) annotate(notes []state.StoredFile) {
	for _, file := range notes {
		parts := notePattern.FindStringSubmatch(strings.TrimPrefix(file.Name, NotesDir(s.Cluster)+"/"+s.key()))
		switch {
		case parts == nil:
			continue
		case Reason(parts[1]) == Found && (s.Origin.Lineage != 0 || s.Size != decimal(parts[8])):
			// The saver's own note counts first. And a file may have been read while it was still being copied in.
			continue
		}
		s.Note = Note{Reason: Reason(parts[1]), Revision: decimal(parts[6]), Fingerprint: hexadecimal(parts[7]), Sum: hexadecimal(parts[9])}
		s.Origin = state.Origin{Lineage: id(parts[2]), ID: id(parts[3]), Timeline: int(decimal(parts[4])), Parent: id(parts[5])}
		s.Damaged, s.Suspect = s.Size != decimal(parts[8]), s.Sum != 0 && s.Modified.After(file.Modified)
	}
	for _, file := range notes {
		s.Damaged = s.Damaged || file.Name == s.VerdictName(false)
		s.Suspect = s.Suspect && !s.Damaged && file.Name != s.VerdictName(true)
	}
}
