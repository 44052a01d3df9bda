//go:build heavy

package rollouts

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/test/internal/kubelet"
)

const targetOutage = 3 * time.Second

// BenchmarkRollout measures how long each member is out of service in an image rollout under API load:
//
//	go test -tags heavy -run '^$' -bench Rollout -benchtime 1x ./test/kubelet/rollouts
//
// The time runs from the closing of its client port to the first linearizable read on a new connection.
func BenchmarkRollout(b *testing.B) {
	next := kubelet.NextBinary(b)
	f := kubelet.NewFleet(b)
	var times []time.Duration
	for n := 0; b.Loop(); n++ {
		image := fmt.Sprintf("%s-%d", kubelet.NextImage, n)
		archive := f.Site.Image(image, next, "etcdpivot")
		for _, m := range f.Nodes {
			m.Import(archive)
		}
		out := map[string]time.Duration{}
		for _, o := range f.RollsOut(b, image, kubelet.NextVersion, func() { f.Apply(b, image, time.Minute) }) {
			out[o.Node] += o.To.Sub(o.From)
		}
		for _, m := range f.Nodes {
			times = append(times, out[m.Name].Round(10*time.Millisecond))
		}
	}
	longest, verdict := slices.Max(times), "met"
	if longest > targetOutage {
		verdict = "MISSED"
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(longest.Seconds(), "s-out-of-service")
	fmt.Printf("out of service: median %s, longest %s of %s; the target of at most %s is %s\n", kubelet.Median(times), longest, times, targetOutage, verdict)
}
