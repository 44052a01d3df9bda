package state

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

// Store is the state of a member's database.
type Store struct {
	// Revision is the latest revision. Recent was the latest a few seconds ago, so every watcher has been told of it.
	// Retained was the latest one retention period ago.
	Revision int64 `json:"revision"`
	Recent   int64 `json:"recent"`
	Retained int64 `json:"retained"`
	// Compacted is the oldest revision kept. While Compacting, those before it are still being deleted.
	Compacted  int64  `json:"compacted"`
	Compacting bool   `json:"compacting,omitempty"`
	Compactor  string `json:"compactor,omitempty"`
	// CompactedAgo and OthersCompactedAgo never exceed the member's uptime.
	CompactedAgo       time.Duration `json:"compactedAgo"`
	OthersCompactedAgo time.Duration `json:"othersCompactedAgo"`
	// Growth is in bytes a second.
	Growth   float64  `json:"growth,omitempty"`
	DiskFree api.Size `json:"diskFree"`
	// Streams counts the snapshots that are being read from it.
	Streams int         `json:"streams,omitempty"`
	Alarms  []Alarm     `json:"alarms,omitempty"`
	Defrag  DefragState `json:"defrag,omitzero"`
	// Prefixes are the largest key prefixes. They are looked for only under a NOSPACE alarm.
	Prefixes []PrefixUsage `json:"holders,omitempty"`
}

// Alarm is an etcd alarm. An alarm on any member restricts the whole cluster.
type Alarm struct {
	Member api.ID    `json:"member"`
	Kind   AlarmKind `json:"kind"`
}

// AlarmKind is etcd's name for an alarm.
type AlarmKind string

// The kinds of alarm.
const (
	NoSpace AlarmKind = "NOSPACE"
	Corrupt AlarmKind = "CORRUPT"
)

// DefragState is what a member has done about its free space since it started.
type DefragState struct {
	Running bool `json:"running,omitempty"`
	// Served is the serial of the last request that it carried out.
	Served uint64 `json:"served,omitempty"`
	// DoneRecently means that it was defragmented in the last minutes. Under heavy writes it could be due again at once.
	DoneRecently bool `json:"lately,omitempty"`
	// DoneUnderAlarm means that it has been defragmented since the current NOSPACE alarm was raised, and since the last compaction.
	DoneUnderAlarm bool `json:"tidy,omitempty"`
	// Failure is why its last defragmentation failed, until another try is due.
	Failure string `json:"failure,omitempty"`
}

// PrefixUsage is a key prefix with the space that its revisions take.
type PrefixUsage struct {
	Prefix    string   `json:"prefix"`
	Size      api.Size `json:"size"`
	Revisions int      `json:"revisions"`
}

// DescribePrefixes lists the prefixes and their sizes for a message.
func DescribePrefixes(prefixes []PrefixUsage) string {
	words := make([]string, len(prefixes))
	for i, h := range prefixes {
		words[i] = fmt.Sprintf("%s (%s)", h.Prefix, h.Size)
	}
	return strings.Join(words, ", ")
}

// ReachesQuotaPercent reports whether size is at least that share of the member's quota.
func (m MemberReport) ReachesQuotaPercent(size api.Size, percent api.Size) bool {
	return m.Settings.Quota > 0 && size*100 >= m.Settings.Quota*percent
}

// The keys that etcdpivot stores in etcd. Each carries its format's version, so that no release reads another's by mistake.
const (
	// HistoryPrefix and HistoryEnd bound the latest steps.
	HistoryPrefix, HistoryEnd = "/etcdpivot/history/v1/", "/etcdpivot/history/v10"
	// ProbeKey is never written. Counting it proves that a member is current.
	ProbeKey = "/etcdpivot/"
	// FenceKey is written to make sure that the writes which an earlier leader has lost are never applied. It has no value.
	FenceKey = "/etcdpivot/fence/v1"
	// TurnKey names the one host that may swap its member. It has no lease, because the turn must not pass on while that member is down.
	TurnKey = "/etcdpivot/turn/v1"
)

// PrintableKey returns a key as text that is safe in a terminal and a log.
func PrintableKey(key string) string {
	quoted := strconv.QuoteToGraphic(key)
	return quoted[1 : len(quoted)-1]
}

// PrefixOf names a Kubernetes resource, with its group if it has one, or else the first part of the key.
func PrefixOf(key string) string { return PrintableKey(string(RawPrefixOf([]byte(key)))) }

// RawPrefixOf is PrefixOf before it is made printable. It allocates nothing, because a scan calls it for every record.
func RawPrefixOf(key []byte) []byte {
	end := 0
	nextPart := func() []byte {
		start := end
		if slash := bytes.IndexByte(key[start:], '/'); slash >= 0 {
			end += slash + 1
		} else {
			end = len(key)
		}
		return key[start:end]
	}
	if string(nextPart()) == "/" && string(nextPart()) == "registry/" && bytes.IndexByte(nextPart(), '.') >= 0 {
		nextPart()
	}
	return key[:min(end, 100)]
}

// SetAside is the data that a host has set aside, and the room that it takes.
type SetAside struct {
	// Paths are its dated directories, the oldest first.
	Paths []string `json:"paths,omitempty"`
	Size  api.Size `json:"size,omitempty"`
}

// Hint is a sentence for the cure of a lack of room, which names the copies that take some of it. It is empty without any.
func (s SetAside) Hint() string {
	if len(s.Paths) == 0 {
		return ""
	}
	return fmt.Sprintf("Data that was set aside takes %s, so delete what you no longer need of %s", s.Size, strings.Join(s.Paths, ", "))
}

// Cure returns the advice that ends a refusal for lack of room, followed by the hint.
func (s SetAside) Cure(advice string) string {
	if hint := s.Hint(); hint != "" {
		return advice + ". " + hint
	}
	return advice
}
