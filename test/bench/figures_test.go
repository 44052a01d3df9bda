//go:build heavy

package bench

import (
	"fmt"
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

type samples []float64

func (s samples) median() float64 {
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2
}

func (s samples) total() (total float64) {
	for _, sample := range s {
		total += sample
	}
	return total
}

func (s samples) String() string {
	return fmt.Sprintf("%.3g (%.3g to %.3g)", s.median(), slices.Min(s), slices.Max(s))
}

func collect[T any](all []T, value func(T) float64) (s samples) {
	for _, one := range all {
		s = append(s, value(one))
	}
	return s
}

// figure prints one row of a benchmark's table.
func figure(name, measured, target string, met bool) {
	verdict := "met"
	if !met {
		verdict = "MISSED"
	}
	fmt.Printf("| %s | %s | %s | %s |\n", name, measured, target, verdict)
}

func noticed(r sandbox.LoadReport) float64 {
	n := r.Failed + r.Lost + r.MissedEvents + r.CacheRestarts + r.Fallbacks
	if r.WatchErr != nil {
		n++
	}
	return float64(n)
}
