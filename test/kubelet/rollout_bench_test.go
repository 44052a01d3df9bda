//go:build kubelet && bench

package kubelet

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

const targetOutage = 3 * time.Second

// BenchmarkRollout measures how long each member is out of service in an image rollout under API load:
//
//	go test -tags kubelet,bench -run '^$' -bench Rollout -benchtime 1x ./test/kubelet
//
// The time runs from the closing of its client port to the first linearizable read on a new connection.
func BenchmarkRollout(b *testing.B) {
	next := nextBinary(b)
	f := newFleet(b)
	var times []time.Duration
	for n := 0; b.Loop(); n++ {
		image := fmt.Sprintf("%s-%d", nextImage, n)
		archive := f.site.Image(image, next, "etcdpivot")
		for _, m := range f.nodes {
			m.Import(archive)
		}
		out := map[string]time.Duration{}
		for _, o := range f.rollsOut(b, image, nextVersion, func() { f.apply(b, image, time.Minute) }) {
			out[o.node] += o.to.Sub(o.from)
		}
		for _, m := range f.nodes {
			times = append(times, out[m.Name].Round(10*time.Millisecond))
		}
	}
	longest, verdict := slices.Max(times), "met"
	if longest > targetOutage {
		verdict = "MISSED"
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(longest.Seconds(), "s-out-of-service")
	fmt.Printf("out of service: median %s, longest %s of %s; the target of at most %s is %s\n", median(times), longest, times, targetOutage, verdict)
}
