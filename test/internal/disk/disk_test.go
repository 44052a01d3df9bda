package disk_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/disk"
	"github.com/etcdpivot/etcdpivot/test/internal/programs"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func idleSandbox(t *testing.T) *sandbox.Sandbox {
	t.Helper()
	binary, err := programs.Etcdpivot("faults", "-tags", "faults")
	must(t, err)
	return sandbox.StartT(t, sandbox.Options{Binary: binary, NoKube: true, Nodes: 1, HoldAt: api.StageStartBootstrap,
		Configure: func(cfg *api.Cluster) { cfg.Bootstrap = api.Bootstrap{Node: "cp-1"} }})
}

func TestPowerCutKeepsWhatWasSynced(t *testing.T) {
	s := idleSandbox(t)
	// Each directory starts with the file "old", which holds "1", and the empty directory "sub".
	for _, c := range []struct{ name, script, want string }{
		{"overwrite", `printf 2 >old`, "./old=1"},
		{"synced overwrite", `printf 2 >old; sync old`, "./old=2"},
		{"append after a sync", `printf 2 >>old; sync -d old; printf 3 >>old`, "./old=12"},
		{"shrink and grow", `truncate -s 9000 old; printf 2 >>old; sync old; truncate -s 0 old; fallocate -l 9001 old; sync old`, "./old="},
		{"file synced without its name", `printf 2 >new; sync new`, "./old=1"},
		{"name synced without its file", `printf 2 >new; sync .`, "./new= ./old=1"},
		{"directory synced without its name", `mkdir d; printf 2 >d/new; sync d/new d`, "./old=1"},
		{"rename", `printf 2 >new; sync new; mv new old`, "./old=1"},
		{"synced rename", `printf 2 >new; sync new; mv new old; sync .`, "./old=2"},
		{"move synced at its source", `mv old sub; sync .`, "./sub/old=1"},
		{"move synced at its target", `mv old sub; sync sub`, "./sub/old=1"},
		{"removal", `rm old`, "./old=1"},
		{"synced removal", `rm old; sync .`, ""},
		{"links", `ln old hard; ln -s hard soft; rm old; sync .`, "./hard=1 ./soft=1"},
	} {
		t.Run(c.name, func(t *testing.T) {
			dir := s.Path("disks", c.name)
			must(t, os.MkdirAll(filepath.Join(dir, "sub"), 0o700))
			must(t, os.WriteFile(filepath.Join(dir, "old"), []byte("1"), 0o600))
			shell := func(script string) string {
				result := s.Client().Run(t.Context(), sandbox.Command{Args: []string{"sh", "-ec", `cd "$0"; ` + script, dir}})
				must(t, result.Err())
				return strings.Join(strings.Fields(result.Stdout), " ")
			}
			d, err := disk.Mount(s, dir)
			must(t, err)
			shell(c.script)
			must(t, d.PowerCut())
			if got := shell(`for f in $(find . ! -type d | sort); do echo "$f=$(tr -d '\0' <"$f")"; done`); got != c.want {
				t.Errorf("after %q and a power cut, the files are %q, not %q", c.script, got, c.want)
			}
		})
	}
}

func TestSlowDownDelaysEtcdUntilItIsEnded(t *testing.T) {
	s := idleSandbox(t)
	h := s.Host("cp-1")
	d, err := disk.Mount(s, h.DataDir(), h.Assets())
	must(t, err)
	must(t, s.Resume(t.Context()))
	_, err = s.Wait(t.Context(), api.StageComplete)
	must(t, err)
	client, err := s.Etcd()
	must(t, err)
	defer client.Close()
	put := func() time.Duration {
		began := time.Now()
		_, err := client.Put(t.Context(), "/key", "value")
		must(t, err)
		return time.Since(began)
	}
	const delay = 500 * time.Millisecond
	put()
	must(t, d.SlowDown(delay))
	if took := put(); took < delay {
		t.Errorf("a write took %s, although every sync takes %s", took, delay)
	}
	must(t, d.SlowDown(0))
	fastest := delay
	for range 100 {
		fastest = min(fastest, put())
	}
	t.Logf("the fastest write on the healthy disk took %s", fastest)
	if fastest == delay {
		t.Errorf("every write still takes %s or more", delay)
	}
}
