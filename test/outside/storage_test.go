package outside

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/util/feature"
	gatetesting "k8s.io/component-base/featuregate/testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

// quietCluster returns three nodes that have stopped writing their history, because the suite predicts revisions.
func quietCluster(t *testing.T) *sandbox.Sandbox {
	t.Helper()
	ctx := patient(t)
	s := sandbox.StartT(t, sandbox.Options{Binary: binary, NoKube: true, Configure: func(cfg *api.Cluster) {
		cfg.Bootstrap, cfg.Backup.Enabled = api.Bootstrap{Node: cfg.Nodes[0].Name}, new(false)
	}})
	awaitHealthy(ctx, t, s)
	must(t, wait.PollUntilContextCancel(ctx, 20*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		return strings.Contains(s.Etcdpivot(ctx, "status", "--history").Stdout, "the install is complete"), nil
	}))
	return s
}

// TestStorage runs one case at a time, because feature gates are global.
func TestStorage(t *testing.T) {
	shared := quietCluster(t)
	for _, c := range storageCases {
		c.runOn(t, func(*testing.T) *sandbox.Sandbox { return shared })
	}
	var used fastPaths
	used.observe(patient(t), t, shared)
	t.Logf("%+v", used)
	if used.FastRanges == 0 || used.ReplayedEvents == 0 {
		t.Errorf("the suite has not reached etcdpivot's own reads: %+v", used)
	}
	for _, c := range isolatedCases {
		c.runOn(t, quietCluster)
	}
}

func (c storageCase) runOn(t *testing.T, cluster func(*testing.T) *sandbox.Sandbox) {
	if c.gates == nil {
		c.gates = []gates{nil}
	}
	for _, set := range c.gates {
		name := c.name
		for gate, on := range set {
			name += fmt.Sprintf(",%s=%t", gate, on)
		}
		t.Run(name, func(t *testing.T) {
			for gate, on := range set {
				gatetesting.SetFeatureGateDuringTest(t, feature.DefaultFeatureGate, gate, on)
			}
			ctx := patient(t)
			c.run(ctx, t, newStore(ctx, t, cluster(t)))
		})
	}
}

// A new version of k8s.io/apiserver may add functions to the suite.
func TestStorageCasesAreThoseOfEtcd3(t *testing.T) {
	list := exec.Command("go", "list", "-f", "{{.Dir}}", "k8s.io/apiserver/pkg/storage/etcd3")
	list.Dir = moduleDir
	dir, err := list.Output()
	must(t, err)
	theirs := suiteCalls(t, filepath.Join(strings.TrimSpace(string(dir)), "*_test.go"))
	ours := suiteCalls(t, filepath.Join(moduleDir, "storage_cases_test.go"))
	if t.Logf("etcd3 calls %d functions of the suite", len(theirs)); len(theirs) == 0 || !slices.Equal(ours, theirs) {
		t.Errorf("etcd3's tests call\n%v\nbut storage_cases_test.go calls\n%v", theirs, ours)
	}
}

func suiteCalls(t *testing.T, pattern string) (names []string) {
	files, err := filepath.Glob(pattern)
	must(t, err)
	call := regexp.MustCompile(`\b(?:suite|storagetesting)\.(Run\w+)`)
	for _, file := range files {
		source, err := os.ReadFile(file)
		must(t, err)
		for _, match := range call.FindAllSubmatch(source, -1) {
			if name := string(match[1]); !strings.HasPrefix(name, "RunBenchmark") {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
