package livedin

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"time"
)

// Kind is a kind of request.
type Kind string

// The kinds of a load, and of the floods.
const (
	LeaseUpdate Kind = "Lease update"
	PodWrite    Kind = "Pod write"
	EventWrite  Kind = "Event write"
	Get         Kind = "get"
	List        Kind = "LIST"
	// Watch is a whole watch. It fails if it ends before the load does.
	Watch Kind = "watch"

	LargeRange Kind = "large range"
	FirstPage  Kind = "first page"
	LargeWrite Kind = "large write"
)

// Request is one request that has ended.
type Request struct {
	Kind  Kind
	Began time.Time
	Took  time.Duration
	Err   error
}

// Report is what a load or a flood saw.
type Report struct {
	Requests []Request
	// MissedEvents counts the acknowledged writes that the load's watches never delivered.
	MissedEvents int
}

// Where keeps the requests that match.
func (r Report) Where(match func(Request) bool) Report {
	r.Requests = slices.DeleteFunc(slices.Clone(r.Requests), func(q Request) bool { return !match(q) })
	return r
}

// Of keeps the requests of these kinds.
func (r Report) Of(kinds ...Kind) Report {
	return r.Where(func(q Request) bool { return slices.Contains(kinds, q.Kind) })
}

func (r Report) failures() []Request {
	return r.Where(func(q Request) bool { return q.Err != nil }).Requests
}

// Failed counts the requests with an error.
func (r Report) Failed() int { return len(r.failures()) }

// Latency returns a quantile, such as 0.99, of all requests' times. It is zero if there are none.
func (r Report) Latency(quantile float64) time.Duration {
	if len(r.Requests) == 0 {
		return 0
	}
	times := make([]time.Duration, len(r.Requests))
	for i, q := range r.Requests {
		times[i] = q.Took
	}
	slices.Sort(times)
	return times[max(int(math.Ceil(quantile*float64(len(times))))-1, 0)]
}

// Err is nil if no request failed and no event was missed.
func (r Report) Err() error {
	if failures := r.failures(); len(failures) > 0 {
		first := failures[0]
		return fmt.Errorf("%s\nthe first failure, a %s at %s: %w", r, first.Kind, first.Began.Format("15:04:05.000"), first.Err)
	}
	if r.MissedEvents > 0 {
		return errors.New(r.String())
	}
	return nil
}

func (r Report) String() string {
	kinds := map[Kind]bool{}
	for _, q := range r.Requests {
		kinds[q.Kind] = true
	}
	var parts []string
	for _, kind := range slices.Sorted(maps.Keys(kinds)) {
		of := r.Of(kind)
		part := fmt.Sprintf("%s: %d of %d failed", kind, of.Failed(), len(of.Requests))
		if kind != Watch {
			part += fmt.Sprintf(", p99 %s", of.Latency(0.99).Round(100*time.Microsecond))
		}
		parts = append(parts, part)
	}
	if r.MissedEvents > 0 {
		parts = append(parts, fmt.Sprintf("%d watch events missed", r.MissedEvents))
	}
	return strings.Join(parts, "; ")
}

// recorder collects requests from many goroutines.
type recorder struct {
	mu       sync.Mutex
	requests []Request
}

func (r *recorder) record(kind Kind, began time.Time, err error) {
	request := Request{Kind: kind, Began: began, Took: time.Since(began), Err: err}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.requests = append(r.requests, request)
}

// Report returns the requests that have ended so far.
func (r *recorder) Report() Report {
	r.mu.Lock()
	defer r.mu.Unlock()
	return Report{Requests: slices.Clone(r.requests)}
}
