package doctor

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/render"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func TestAMissingPodOrUnitIsNamedOnlyOnAnInstalledHost(t *testing.T) {
	const gateway, node, other = "etcdpivot-gateway.yaml", "etcdpivot.yaml", "etcdpivot-b.yaml"
	inPod, byHand := &state.Report{Pod: state.Pod{Revision: "1"}}, &state.Report{}
	for name, tc := range map[string]struct {
		runtime api.Runtime
		files   []string
		hasRun  bool
		agent   *state.Report
		want    []string
	}{
		"before the install":  {},
		"complete":            {files: []string{gateway, node}, hasRun: true, agent: inPod},
		"after a rollout":     {files: []string{gateway, other}, hasRun: true, agent: inPod},
		"no node":             {files: []string{gateway}, want: []string{"error " + node}},
		"no gateway":          {files: []string{other}, want: []string{"error " + gateway}},
		"no unit":             {runtime: api.RuntimeSystemd, files: []string{"etcdpivot-gateway.service"}, want: []string{"error etcdpivot.service"}},
		"neither, in a pod":   {hasRun: true, agent: inPod, want: []string{"error " + gateway, "error " + node}},
		"perhaps run by hand": {hasRun: true, agent: byHand, want: []string{"warning " + gateway, "warning " + node}},
	} {
		t.Run(name, func(t *testing.T) {
			must := func(err error) {
				t.Helper()
				if err != nil {
					t.Fatal(err)
				}
			}
			out, dir := render.Out(t.TempDir()), t.TempDir()
			cfg, err := api.Read(strings.NewReader(fmt.Sprintf(
				"{apiVersion: %s, kind: Cluster, name: prod, bootstrap: {node: cp-1}, nodes: [{name: cp-1, address: 10.0.0.11}], runtime: %q, paths: {assets: %q, manifests: %[4]q, units: %[4]q}}",
				api.APIVersion, tc.runtime, out.Host("cp-1"), dir)), "cluster.yaml", api.ForInstall)
			must(err)
			must(out.All(cfg))
			b, err := bundle.OpenHost(cfg.Paths.Assets)
			must(err)
			for _, file := range tc.files {
				data, err := os.ReadFile(b.Path(render.Workloads(cfg.Runtime, "cp-1")[0].Dir, strings.Replace(file, other, node, 1)))
				must(errors.Join(err, os.WriteFile(filepath.Join(dir, file), data, 0o600)))
			}
			h := Host{Bundle: b, Agent: tc.agent}
			if tc.hasRun {
				h.record.Address = cfg.Nodes[0].Address
			}

			var found findings
			h.checkWorkloads(&found)
			if len(found) != len(tc.want) {
				t.Fatalf("got %+v, want %q", found, tc.want)
			}
			for i, f := range found {
				severity, file, _ := strings.Cut(tc.want[i], " ")
				if string(f.Severity) != severity || !strings.Contains(f.Cause, filepath.Join(dir, file)) || !strings.Contains(f.Cure, "etcdpivot install") {
					t.Errorf("got %+v, want %s", f, tc.want[i])
				}
			}
		})
	}
}
