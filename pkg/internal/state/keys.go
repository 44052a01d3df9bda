package state

import "strconv"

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
