package state

import "time"

// Pace is how long a member has recently waited for what a write needs. Members compare theirs to find one that limps.
type Pace struct {
	// Log is an fsync of the WAL, and Database a commit of the database.
	Log      Latency `json:"log,omitzero"`
	Database Latency `json:"database,omitzero"`
	// Links is the round trip to the nearest members that make a quorum with it.
	Links Latency `json:"links,omitzero"`
}

// Latency is the lower and the upper quartile of recent samples. It is zero if there are too few.
type Latency struct {
	Low  time.Duration `json:"low"`
	High time.Duration `json:"high"`
}
