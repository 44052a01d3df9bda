// Package replicas infers how many members an etcd cluster should have when its spec is gone.
//
// If etcd gives a member list, that alone is the answer. Otherwise it is the larger of what the
// Endpoints and the volumes say. No evidence gives 0; a look-up that fails is an error.
// ConfigMaps are only caches, and pods repeat the Endpoints, so neither is read.
package replicas

import (
	"slices"
	"time"
)

// apiTimeout bounds each read of the Kubernetes API, which hangs when the etcd in question is its own.
const apiTimeout = 15 * time.Second

// Source is a kind of evidence.
type Source string

// The sources. Volumes are PersistentVolumeClaims, or the data directories of etcdpivot's own nodes.
const (
	MemberList Source = "MemberList"
	Endpoints  Source = "Endpoints"
	Volumes    Source = "Volumes"
	None       Source = "None"
)

// Result is a replica count and the evidence for it.
type Result struct {
	Replicas int `json:"replicas"`
	// Source is the one that decided.
	Source Source `json:"source"`
	// Evidence holds every source that was consulted, in the order of trust.
	Evidence []Evidence `json:"evidence"`
}

// Evidence is what one source says.
type Evidence struct {
	Source   Source `json:"source"`
	Replicas int    `json:"replicas"`
	// Counted names what the count is based on, and Ignored what was found but is not a replica.
	Counted []string `json:"counted,omitempty"`
	Ignored []string `json:"ignored,omitempty"`
	// Notes say why the source is silent, or may be incomplete.
	Notes []string `json:"notes,omitempty"`
}

// add records a name that implies at least that many replicas. A name that implies none is listed as ignored.
func (e *Evidence) add(name string, atLeast int) {
	names := &e.Counted
	if atLeast == 0 {
		names = &e.Ignored
	}
	if i, found := slices.BinarySearch(*names, name); !found {
		*names = slices.Insert(*names, i, name)
	}
	e.Replicas = max(e.Replicas, atLeast)
}

// alone returns a result from the member list only. Volumes outlive a scale-down, so counting them would undo it.
func alone(members Evidence) Result {
	return Result{Replicas: members.Replicas, Source: members.Source, Evidence: []Evidence{members}}
}

// largest returns the result with the most replicas. On a tie, the earlier evidence decides.
func largest(evidence ...Evidence) Result {
	r := Result{Source: None, Evidence: evidence}
	for _, e := range evidence {
		if e.Replicas > r.Replicas {
			r.Replicas, r.Source = e.Replicas, e.Source
		}
	}
	return r
}
