package backup

import (
	"crypto/sha256"
	"fmt"
	"path"
	"regexp"
	"strconv"
	"time"
)

// Format is the version of the snapshots that this package writes, and the newest that it reads.
const Format = 1

// Info describes a snapshot in a store.
type Info struct {
	// Location is a path or URL that Open accepts.
	Location string    `json:"location"`
	Name     string    `json:"name"`
	Cluster  string    `json:"cluster"`
	Taken    time.Time `json:"taken"`
	// Size is that of the stored bytes.
	Size       int64 `json:"sizeBytes"`
	Format     int   `json:"format"`
	Compressed bool  `json:"compressed"`
	Encrypted  bool  `json:"encrypted"`
	// Misdated means that the name's time is in the future, so its saver's clock was ahead or this host's is behind.
	Misdated bool `json:"misdated,omitempty"`
	// MisdatedOthers holds the locations of the misdated snapshots that Save left in the store.
	MisdatedOthers []string `json:"misdatedOthers,omitempty"`
	// Host is set for a snapshot that only that node has.
	Host string `json:"host,omitempty"`
	// Restorable is what the continuous archive can restore from it.
	Restorable *Span `json:"restorable,omitempty"`
	// Pruned holds the locations that Save removed after storing this one.
	Pruned []string `json:"pruned,omitempty"`
}

// timeLayout sorts as text, and is precise enough that two savers do not pick the same name.
const timeLayout = "20060102T150405.000000Z"

var namePattern = regexp.MustCompile(`^([^./][^/]*)_(\d{8}T\d{6}\.\d{6}Z)\.v([1-9]\d{0,5})(\..*)$`)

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

// SameCluster reports whether two names, either of which may come from a snapshot's name, mean one cluster.
func SameCluster(a, b string) bool { return shorten(a) == shorten(b) }

func (i Info) suffix() string {
	suffix := ".db"
	if i.Compressed {
		suffix += ".zst"
	}
	if i.Encrypted {
		suffix += ".age"
	}
	return suffix
}

func (i Info) name() string {
	return fmt.Sprintf("%s_%s.v%d%s", shorten(i.Cluster), i.Taken.UTC().Format(timeLayout), i.Format, i.suffix())
}

// Describe returns what a snapshot's location says of it.
func Describe(location string) (Info, bool) {
	info, ok := parseName(path.Base(location))
	info.Location = location
	return info, ok
}

// parseName accepts only a name that Save would write, because whatever it accepts may be pruned. A name in a newer
// format may have any suffix.
func parseName(name string) (Info, bool) {
	parts := namePattern.FindStringSubmatch(name)
	if parts == nil {
		return Info{}, false
	}
	taken, err := time.Parse(timeLayout, parts[2])
	format, _ := strconv.Atoi(parts[3])
	suffix := parts[4]
	info := Info{
		Name: name, Cluster: parts[1], Taken: taken, Format: format,
		Compressed: suffix == ".db.zst" || suffix == ".db.zst.age", Encrypted: suffix == ".db.age" || suffix == ".db.zst.age",
	}
	if err != nil || format <= Format && suffix != info.suffix() {
		return Info{}, false
	}
	return info, true
}
