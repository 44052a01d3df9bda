package member

import (
	"fmt"
	"strings"
	"testing"
	"unicode"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

func TestPrefixOf(t *testing.T) {
	for key, want := range map[string]string{
		"/registry/pods/default/web":              "/registry/pods/",
		"/registry/example.io/widgets/default/w":  "/registry/example.io/widgets/",
		"/registry/configmaps/default/example.io": "/registry/configmaps/",
		"/registry/example.io":                    "/registry/example.io",
		"/registry/":                              "/registry/",
		"/calico/ipam/v2":                         "/calico/",
		"vault/core/keyring":                      "vault/",
		"compact_rev_key":                         "compact_rev_key",
		"":                                        "",
		"\x1b[2J\xff/x":                           `\x1b[2J\xff/`,
		`say "it"`:                                `say \"it\"`,
		strings.Repeat("k", 500):                  strings.Repeat("k", 100),
	} {
		if got := prefixOf(key); got != want {
			t.Errorf("prefixOf(%q) = %q, want %q", key, got, want)
		}
	}
}

func TestUsageCountsEveryPageWhileWritesAreBuffered(t *testing.T) {
	m := startMember(t)
	write := func(ops ...*pb.RequestOp) {
		_, err := m.etcd.Txn(t.Context(), &pb.TxnRequest{Success: ops})
		check(t, err)
	}
	const jobs = 1500
	for batch := range jobs / 100 {
		var ops []*pb.RequestOp
		for i := range 100 {
			ops = append(ops, put(fmt.Sprintf("/registry/jobs/default/%d-%d", batch, i), make([]byte, 100)))
		}
		write(ops...)
	}
	m.etcd.Backend().ForceCommit()
	for leases := 1; leases <= 5; leases++ {
		write(put("/registry/leases/node", nil))
		prefixes, err := m.usage(t.Context(), rpc.None{})
		check(t, err)
		if len(prefixes) != 2 || prefixes[0].Prefix != "/registry/jobs/" || prefixes[0].Revisions != jobs || prefixes[1].Revisions != leases {
			t.Fatalf("got %+v, want %d revisions of jobs and then %d of leases", prefixes, jobs, leases)
		}
	}
}

func FuzzPrefixOf(f *testing.F) {
	for _, seed := range []string{"", "/", "/registry/", "/registry/a.b", "/registry/pods/x/y", "\x1b[2J/\xff"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, key string) {
		if prefix := prefixOf(key); len(prefix) > 1000 || strings.ContainsFunc(prefix, unicode.IsControl) {
			t.Errorf("%q is not fit for a terminal", prefix)
		}
	})
}
