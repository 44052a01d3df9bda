package install

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/render"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

func TestASecondClusterCannotTakeTheFirstOnesFiles(t *testing.T) {
	// The first cluster's path holds what pods and units each have to escape.
	const assets, manifests = `/srv/a "b" $(C) $$ %h \n é`, "/etc/kubernetes/manifests/"
	for name, tc := range map[string]struct {
		runtime, firstPaths, secondPaths, host string
		then                                   func(root string) error
	}{
		"pods":             {host: "cp-1"},
		"a bootstrap host": {host: api.BootstrapName},
		"only the pod of a rollout": {host: "cp-1", then: func(root string) error {
			check(t, os.Remove(root+manifests+"etcdpivot-gateway.yaml"))
			return os.Rename(root+manifests+"etcdpivot.yaml", root+manifests+"etcdpivot-b.yaml")
		}},
		"units":                      {host: "cp-1", runtime: systemd},
		"units that systemd links":   {host: "cp-1", runtime: systemd, firstPaths: "units: /opt/a", secondPaths: "units: /opt/b"},
		"units that systemd wants":   {host: "cp-1", runtime: systemd, firstPaths: "units: /usr/local/lib/systemd/system"},
		"units in another directory": {host: "cp-1", runtime: systemd, secondPaths: "units: /opt/b"},
	} {
		t.Run(name, func(t *testing.T) {
			root := t.TempDir()
			installed(t, rendered(t, tc.runtime+fmt.Sprintf("paths: {assets: %q, %s}", assets, tc.firstPaths)).Host("cp-1"), root)
			if tc.then != nil {
				check(t, tc.then(root))
			}
			text := strings.Replace(config, "prod", "events", 1) + tc.runtime + "paths: {assets: /etc/events, " + tc.secondPaths + "}"
			cfg, err := api.Read(strings.NewReader(text), "events.yaml", api.ForInstall)
			check(t, err)
			second := render.Out(t.TempDir())
			check(t, second.All(cfg))

			before := identities(t, root)
			if _, err := install(t, second.Host(tc.host), root); !fail.Unsafe.Is(err) || !strings.Contains(err.Error(), `cluster "prod"`) {
				t.Fatalf("got %v, want a refusal that names the first cluster", err)
			}
			if diff := cmp.Diff(before, identities(t, root)); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestFilesWhoseBundleIsGoneAreReplaced(t *testing.T) {
	for _, runtime := range []string{"", systemd} {
		root := t.TempDir()
		installed(t, rendered(t, runtime).Host("cp-1"), root)
		check(t, os.Rename(root+api.DefaultAssets, root+"/old"))
		for _, file := range installed(t, rendered(t, runtime+"paths: {assets: /etc/events}").Host("cp-1"), root) {
			if data, err := os.ReadFile(file); err != nil || !strings.Contains(string(data), "/etc/events") {
				t.Errorf("%s does not run the new bundle (%v)", file, err)
			}
		}
	}
}
