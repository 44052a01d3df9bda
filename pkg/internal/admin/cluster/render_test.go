package cluster

import (
	"os"
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/render"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// warnings keeps what a command warns of.
type warnings struct {
	admin.Reporter
	text strings.Builder
}

func (w *warnings) Warn(message string) { w.text.WriteString(message + "\n") }

const (
	runningHeader = "apiVersion: " + api.APIVersion + "\nkind: Cluster\nname: prod\nresourceVersion: 7\n"
	addressed     = "nodes: [{name: a, address: 10.0.0.1}, {name: b, address: 10.0.0.2}, {name: c, address: 10.0.0.3}]\n"
)

func renderText(t *testing.T, text string, out render.Out) (Rendered, string) {
	t.Helper()
	var report warnings
	file, err := ReadConfig(strings.NewReader(text), "c.yaml", api.ForInstall, &report)
	if err != nil {
		t.Fatal(err)
	}
	rendered, err := Render(file, out, &report)
	if err != nil {
		t.Fatal(err)
	}
	return rendered, report.text.String()
}

func TestEveryRunningConfigRendersWithAFounder(t *testing.T) {
	const found = "bootstrap: {node: gone}\nmachineNetworks: [10.0.0.0/24]\n"
	for name, c := range map[string]struct{ config, founder, warning string }{
		"adopted":                      {addressed + "runtime: Systemd\nclientPort: {extraAddresses: ['127.0.0.1:2379']}", "a", "a founds the cluster"},
		"the founder was replaced":     {addressed + "bootstrap: {node: gone}", "a", "a founds the cluster"},
		"the founder is still there":   {addressed + "bootstrap: {node: c}", "c", ""},
		"with a bootstrap host":        {addressed + "bootstrap: {address: 10.0.0.5}", api.BootstrapName, ""},
		"a manual removal is left":     {addressed + "bootstrap: {removal: Manual}", "a", "a founds the cluster"},
		"places are vacant":            {"replicas: 3\nbootstrap: {node: gone}\nnodes: [{name: m, address: 10.0.0.9}]", "m", "m founds the cluster"},
		"the first node has no disk":   {strings.Replace(addressed, "name: a,", "name: a, storage: {type: Memory},", 1), "b", "b founds the cluster"},
		"only one node has an address": {found + "nodes: [{name: a}, {name: b}, {name: c, address: 10.0.0.3}]", "c", "c founds the cluster"},
		"no node has an address":       {found + "nodes: [{name: a}, {name: b}, {name: c}]", "a", "only through join or --join"},
		"nor has the bootstrap host":   {"machineNetworks: [10.0.0.0/24]\nnodes: [{name: a}]", api.BootstrapName, "only through join or --join"},
	} {
		out := render.Out(t.TempDir())
		rendered, warned := renderText(t, runningHeader+c.config, out)
		if rendered.Founder != c.founder || !strings.Contains(warned, c.warning) || c.warning == "" && warned != "" {
			t.Errorf("%s: %q founds it, with the warnings %q", name, rendered.Founder, warned)
		}
		// A bundle's config has no resource version, and so is checked as one that a user wrote.
		for _, h := range rendered.Config.Hosts() {
			if cfg, err := api.ReadFile(out.Host(h.Name).ConfigFile(), api.ForInstall); err != nil || cfg.Founder() != c.founder {
				t.Errorf("%s: the bundle of %s has %+v: %v", name, h.Name, cfg, err)
			}
		}
	}
}

func TestRenderNamesNoNewFounderAmongTheKeysOfARunningCluster(t *testing.T) {
	out := render.Out(t.TempDir())
	renderText(t, runningHeader+addressed+"bootstrap: {node: c}", out)
	if err := out.Admin().PinFile().Write(state.Pin{Lineage: 1}); err != nil {
		t.Fatal(err)
	}
	rendered, warned := renderText(t, runningHeader+addressed+"bootstrap: {node: gone}", out)
	written, err := os.ReadFile(out.Host("a").ConfigFile())
	if err != nil || rendered.Founder != "" || !strings.Contains(string(written), "node: gone") || !strings.Contains(warned, "a new directory") {
		t.Errorf("%q founds it, with the warnings %q and the config %s: %v", rendered.Founder, warned, written, err)
	}
}
