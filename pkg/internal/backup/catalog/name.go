package catalog

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"strconv"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Format is the version of the snapshots that this release writes, and the newest that it reads.
const Format = 1

// Snapshot describes one in a store.
type Snapshot struct {
	// Location is a path or a URL. It is one on Host, if that is set.
	Location string    `json:"location"`
	Name     string    `json:"name"`
	Cluster  string    `json:"cluster"`
	Taken    time.Time `json:"taken"`
	// Size is that of the stored bytes.
	Size       int64 `json:"sizeBytes"`
	Format     int   `json:"format"`
	Compressed bool  `json:"compressed"`
	Encrypted  bool  `json:"encrypted"`
	Note
	// Misdated means that the name's time is in the future, so its saver's clock was ahead or this host's is behind.
	Misdated bool `json:"misdated,omitempty"`
	// Damaged means that no copy holds the bytes that were saved.
	Damaged bool `json:"damaged,omitempty"`
	// Host is set if this machine has no sound copy. Holders are all the nodes that have one.
	Host    string   `json:"host,omitempty"`
	Holders []string `json:"holders,omitempty"`
	// Restorable is what the continuous archive can restore from it.
	Restorable *Span `json:"restorable,omitempty"`

	// Suspect means that the file was modified after it was saved, and has not been read since.
	Suspect  bool      `json:"-"`
	Modified time.Time `json:"-"`
	// files are the snapshot and its notes, as far as this machine's store has them.
	files []state.StoredFile
}

// Here reports whether this machine's store has the snapshot, sound or not.
func (s Snapshot) Here() bool { return len(s.files) > 0 }

// Address is the location as a user names it.
func (s Snapshot) Address() string {
	if s.Host != "" {
		return s.Host + ":" + s.Location
	}
	return s.Location
}

// timeLayout sorts as text, and is precise enough that two savers do not pick the same name.
const timeLayout = "20060102T150405.000000Z"

var namePattern = regexp.MustCompile(`^([^./][^/]*)_(\d{8}T\d{6}\.\d{6}Z)\.v([1-9]\d{0,5})(\.[^/]*)$`)

// shorten makes a cluster's name fit into a file name of 255 bytes. A hash keeps long names distinct.
func shorten(cluster string) string {
	const longest = 255 - len("_"+timeLayout+".v1.db.zst.age")
	if len(cluster) <= longest {
		return cluster
	}
	sum := sha256.Sum256([]byte(cluster))
	mark := fmt.Sprintf("~%x", sum[:8])
	return cluster[:longest-len(mark)] + mark
}

// SameCluster reports whether two names, either of which may come from a snapshot's name, are the same.
func SameCluster(a, b string) bool { return shorten(a) == shorten(b) }

// ArchiveDir is where in a store a cluster's archive lies.
func ArchiveDir(cluster string) string { return shorten(cluster) + ".archive" }

// NotesDir holds the notes of a cluster's snapshots. It is hidden, so that a shell's * matches only snapshots.
func NotesDir(cluster string) string { return "." + shorten(cluster) + ".notes" }

// Wrapping returns the end of the name of an object that is compressed, encrypted, or both.
func Wrapping(compressed, encrypted bool) (suffix string) {
	if compressed {
		suffix += ".zst"
	}
	if encrypted {
		suffix += ".age"
	}
	return suffix
}

// NewSnapshot names a snapshot. It fails for a cluster's name that cannot be part of a file's.
func NewSnapshot(cluster string, taken time.Time, compressed, encrypted bool) (Snapshot, bool) {
	s, ok := ParseName(fmt.Sprintf("%s_%s.v%d.db%s", shorten(cluster), taken.UTC().Format(timeLayout), Format, Wrapping(compressed, encrypted)))
	s.Cluster = cluster
	return s, ok
}

// ParseName accepts only a name that NewSnapshot would give, because whatever it accepts may be pruned. A name in a newer
// format may have any suffix.
func ParseName(name string) (Snapshot, bool) {
	parts := namePattern.FindStringSubmatch(name)
	if parts == nil {
		return Snapshot{}, false
	}
	taken, err := time.Parse(timeLayout, parts[2])
	format, _ := strconv.Atoi(parts[3])
	suffix := parts[4]
	s := Snapshot{
		Name: name, Cluster: parts[1], Taken: taken, Format: format,
		Compressed: suffix == ".db.zst" || suffix == ".db.zst.age", Encrypted: suffix == ".db.age" || suffix == ".db.zst.age",
	}
	if err != nil || format <= Format && suffix != ".db"+Wrapping(s.Compressed, s.Encrypted) {
		return Snapshot{}, false
	}
	return s, true
}

// These read a field of a name. What is not a number gives 0, which no ID or revision is.

func decimal(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}

func hexadecimal(text string) uint64 {
	n, _ := strconv.ParseUint(text, 16, 64)
	return n
}

func id(text string) api.ID { return api.ID(hexadecimal(text)) }
