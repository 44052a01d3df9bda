// Sim runs the real planner and the hosts' real decisions against a model of etcd, the machines and the Kubernetes
// API, under seeded faults. It checks the invariants after every step, and that the cluster converges once
// the faults stop. It is a program so that test/sim can build it with a guard taken out.
//
//	go run ./pkg/internal/sim -schedules 1000000
//	go run ./pkg/internal/sim -seed 4711
//	go run ./pkg/internal/sim -first 1000000001
//
// The seeds from 1,000,000,001 on begin with a stock cluster, which they adopt and eject. In those from 2,000,000,001 on,
// machines join by token, leave, and take the cordon. From 3,000,000,001 on, data changes unnoticed, founders
// are reinstalled, and networks come up late.
//
// A new kind of step gets its effect in carryOut and its checks in judge. A new fault is an entry
// in faults or demands, and what must hold in the end belongs in lack.
package main

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

func main() {
	count := flag.Uint64("schedules", 10_000, "run this many seeds")
	first := flag.Uint64("first", 1, "begin with this seed")
	seed := flag.Uint64("seed", 0, "run this seed alone, and print its transcript")
	only := flag.String("invariant", "", "check this invariant alone")
	flag.Parse()
	// The live heap is tiny, so by default most of the time would go to collecting it.
	debug.SetGCPercent(800)

	if *seed == 0 {
		var total tally
		if total, *seed = search(*first, *count, invariant(*only)); *seed == 0 {
			fmt.Print(total)
			return
		}
	}
	s := generate(*seed, invariant(*only))
	if w := s.play(true); w.broken == nil {
		fmt.Print(w.transcript.String())
		return
	}
	w := s.shrink().play(true)
	fmt.Printf("seed %d breaks %q: %s\n\n%s", *seed, w.broken.invariant, w.broken.how, w.transcript.String())
	os.Exit(1)
}

// tally counts outcomes, and the steps and events that took effect, by name.
type tally map[string]int

func (t tally) String() string {
	var b strings.Builder
	for _, name := range slices.Sorted(maps.Keys(t)) {
		fmt.Fprintf(&b, "%9d %s\n", t[name], name)
	}
	return b.String()
}

// search returns the lowest seed that fails, however the workers are timed, or 0.
func search(first, count uint64, only invariant) (total tally, failed uint64) {
	total = tally{}
	var next atomic.Uint64
	var stop atomic.Bool
	var mu sync.Mutex
	var workers sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for !stop.Load() {
				seed := first + next.Add(1) - 1
				if seed >= first+count {
					return
				}
				w := generate(seed, only).play(false)
				mu.Lock()
				total["schedules"]++
				for name, n := range w.tally {
					total[name] += n
				}
				if w.broken != nil && (failed == 0 || seed < failed) {
					failed = seed
					stop.Store(true)
				}
				mu.Unlock()
			}
		})
	}
	workers.Wait()
	return total, failed
}
