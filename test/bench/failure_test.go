//go:build heavy

package bench

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

// BenchmarkFailover fails the member that a client of the gateway is connected to, and times that client's next read.
func BenchmarkFailover(b *testing.B) {
	names := []string{"killed", "frozen", "partitioned"}
	for i, fail := range []func(*sandbox.Host) error{(*sandbox.Host).Kill, (*sandbox.Host).Freeze, (*sandbox.Host).Partition} {
		var took samples
		for range *runs {
			r := newRig(b, sandbox.Options{NoKube: true, Configure: foundOnNode})
			members, client := r.healthy().Members, r.etcd()
			resp, err := client.Get(r.ctx, "key")
			r.must(err)
			used := members[slices.IndexFunc(members, func(m api.MemberStatus) bool { return uint64(m.ID) == resp.Header.MemberId })]
			began := time.Now()
			r.must(fail(r.Host(used.Name)))
			r.retryEach(time.Minute, func(ctx context.Context) error {
				_, err := client.Get(ctx, "key")
				return err
			})
			took = append(took, time.Since(began).Seconds())
			r.close()
		}
		figure("next read after its member is "+names[i]+", s", took.String(), "≤ 3", slices.Max(took) <= 3)
	}
}

func BenchmarkReinstall(b *testing.B) {
	r := newRig(b, sandbox.Options{NoKube: true, Configure: foundOnNode})
	defer r.close()
	var took samples
	for run := range *runs {
		r.healthy()
		h := r.Nodes()[run%3]
		r.must(errors.Join(h.Kill(), os.RemoveAll(h.DataDir()), os.RemoveAll(filepath.Join(h.Assets(), "state"))))
		began := time.Now()
		r.must(h.Start())
		r.awaitServing(h)
		took = append(took, time.Since(began).Seconds())
	}
	figure("a reinstalled node serves again, s", took.String(), "≤ 30", slices.Max(took) <= 30)
}
