//go:build heavy

package stock

import (
	"fmt"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/livedin"
)

// largestMember returns the most anonymous memory that a member of either kind has now. The sandbox sees only its own processes.
func (s *site) largestMember() (size api.Size) {
	const program = `/^Name:/ { member = $2 ~ /^(exe|etcd)$/ } member && /^RssAnon:/ && $2 > most { most = $2 } END { print most }`
	result := s.Client().Run(s.Ctx, sandbox.Command{Args: []string{"sh", "-c", `cat /proc/[0-9]*/status | awk "$0"`, program}})
	var kib int64
	_, err := fmt.Sscan(result.Stdout, &kib)
	s.Must(err)
	return api.Size(kib) * api.KiB
}

// Stock etcd is the control: the same reads must take it past the memory that would have it killed.
func TestLargeReadsFailNothingAndOutgrowNoMember(t *testing.T) {
	const killedAbove = api.GiB
	for _, stock := range []bool{true, false} {
		t.Run(fmt.Sprint("stock=", stock), func(t *testing.T) {
			f := fault{shape: livedin.Large, shows: "Overloaded"}
			s := newSite(t, stock, f)
			var peak api.Size
			f.run = func(s *site) (failed int) {
				for count, size := range map[int]api.Size{4: 200 * api.MiB, 12: 60 * api.MiB} {
					var clients []*clientv3.Client
					for range count {
						clients = append(clients, s.client())
					}
					flood := livedin.StartFlood(s.Ctx, s.db.LargeRanges(size), clients...)
					for began := time.Now(); time.Since(began) < 10*time.Second; time.Sleep(100 * time.Millisecond) {
						peak = max(peak, s.largestMember())
					}
					failed += flood.Stop().Failed()
					t.Logf("after %d clients have read %s each, the peak is %s", count, size, peak)
				}
				return failed
			}
			if failed := endure(s, f, 1); (peak > killedAbove) != stock || failed > 0 && !stock {
				t.Errorf("a member took %s, and %d requests failed", peak, failed)
			}
		})
	}
}
