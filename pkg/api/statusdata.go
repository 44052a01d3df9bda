package api

import "time"

// ComparisonStatus is a comparison of the members' data at one revision.
type ComparisonStatus struct {
	AgeSeconds float64 `json:"ageSeconds"`
	Revision   int64   `json:"revision,omitempty"`
	// Members are those that took part. With fewer than two, nothing could be compared.
	Members []string `json:"members"`
	Agree   bool     `json:"agree"`
}

// DifferenceStatus is a member whose data has differed from another's.
type DifferenceStatus struct {
	Host     string          `json:"host"`
	Member   ID              `json:"member"`
	State    DifferenceState `json:"state"`
	Found    time.Time       `json:"found"`
	Revision int64           `json:"revision"`
	// Keys are some of those that differed.
	Keys []string `json:"keys,omitempty"`
}

// DifferenceState says what has become of a member that differed.
type DifferenceState string

// The values of DifferenceState.
const (
	DifferenceDisputed DifferenceState = "Disputed" // no majority says whose data is right
	DifferenceOutvoted DifferenceState = "Outvoted" // it serves no client, and is to be replaced
	DifferenceReplaced DifferenceState = "Replaced" // its host has set the data aside, and runs a new member
)
