package metrics

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

const root, cases = "../../../../", "testdata/alerts_test.yaml"

func read(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func decode[T any](t *testing.T, path string) (value T) {
	t.Helper()
	if err := yaml.Unmarshal(read(t, path), &value); err != nil {
		t.Fatalf("%s: %v", path, err)
	}
	return value
}

type rule struct {
	Alert       string
	Annotations map[string]string
}

func rules(t *testing.T) (all []rule) {
	for _, group := range decode[struct{ Groups []struct{ Rules []rule } }](t, root+"bindata/monitoring/alerts.yaml").Groups {
		all = append(all, group.Rules...)
	}
	if len(all) == 0 {
		t.Fatal("there are no alerts")
	}
	return all
}

func alerts(t *testing.T) (names []string) {
	for _, r := range rules(t) {
		names = append(names, r.Alert)
	}
	return names
}

func TestEveryAlertLinksToItsRunbookSection(t *testing.T) {
	for _, r := range rules(t) {
		want := "https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#" + strings.ToLower(r.Alert)
		if got := r.Annotations["runbook_url"]; got != want {
			t.Errorf("the runbook_url of %s is %q, and should be %q", r.Alert, got, want)
		}
	}
}

func TestEveryAlertHasARunbookSection(t *testing.T) {
	var sections []string
	for _, match := range regexp.MustCompile(`(?m)^### (\w+)\n\n[^#\n]`).FindAllSubmatch(read(t, root+"docs/monitoring.md"), -1) {
		sections = append(sections, string(match[1]))
	}
	if want := alerts(t); !slices.Equal(sections, want) {
		t.Errorf("docs/monitoring.md has the sections\n%v, and should have\n%v", sections, want)
	}
}

func TestEveryAlertHasACaseThatFiresAndOneThatDoesNot(t *testing.T) {
	type expectation struct {
		Alertname string
		Firing    []struct{} `json:"exp_alerts"`
	}
	var all []expectation
	for _, test := range decode[struct {
		Tests []struct {
			Expectations []expectation `json:"alert_rule_test"`
		}
	}](t, cases).Tests {
		all = append(all, test.Expectations...)
	}
	for _, alert := range alerts(t) {
		for _, fires := range []bool{true, false} {
			if !slices.ContainsFunc(all, func(e expectation) bool { return e.Alertname == alert && len(e.Firing) > 0 == fires }) {
				t.Errorf("%s lacks a case for %s (firing: %t)", cases, alert, fires)
			}
		}
	}
}

func TestPromtool(t *testing.T) {
	if testing.Short() {
		t.Skip("it may have to fetch promtool")
	}
	find := exec.CommandContext(t.Context(), root+"hack/tool.sh", "promtool")
	find.Stderr = os.Stderr
	path, err := find.Output()
	if err != nil {
		t.Fatalf("finding promtool: %v", err)
	}
	promtool := func(t *testing.T, args ...string) {
		if out, err := exec.CommandContext(t.Context(), strings.TrimSpace(string(path)), args...).CombinedOutput(); err != nil {
			t.Errorf("%v\n%s", err, out)
		}
	}
	t.Run("the alerts fire as their cases say", func(t *testing.T) {
		// go test reuses a result until a file that the test itself has opened changes.
		read(t, cases)
		alerts(t)
		promtool(t, "test", "rules", cases)
	})
	t.Run("the panels hold valid queries", func(t *testing.T) {
		var dashboard struct {
			Panels []struct{ Targets []struct{ Expr string } }
		}
		if err := json.Unmarshal(read(t, root+"bindata/monitoring/dashboard.json"), &dashboard); err != nil || len(dashboard.Panels) == 0 {
			t.Fatalf("the dashboard has no panels: %v", err)
		}
		rules := "groups:\n- name: panels\n  rules:\n"
		for i, panel := range dashboard.Panels {
			for j, target := range panel.Targets {
				rules += fmt.Sprintf("  - {record: panel_%d_%d, expr: %q}\n", i, j, strings.ReplaceAll(target.Expr, "$__rate_interval", "5m"))
			}
		}
		file := filepath.Join(t.TempDir(), "panels.yaml")
		if err := os.WriteFile(file, []byte(rules), 0o600); err != nil {
			t.Fatal(err)
		}
		promtool(t, "check", "rules", file)
	})
}
