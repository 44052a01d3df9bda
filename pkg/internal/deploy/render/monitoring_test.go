package render

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"
)

const prometheusRuleHead = `apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: etcdpivot
spec:
`

// monitoringExamples are the same for every cluster, so they take no template.
func monitoringExamples(t *testing.T) map[string]string {
	const source = "../../../../bindata/monitoring/"
	alerts := read(t, source+"alerts.yaml")
	var rule strings.Builder
	rule.WriteString(prometheusRuleHead)
	for line := range strings.Lines(alerts) {
		if line != "\n" {
			rule.WriteString("  ")
		}
		rule.WriteString(line)
	}
	return map[string]string{
		"monitoring/alerts.yaml":         alerts,
		"monitoring/prometheusrule.yaml": rule.String(),
		"monitoring/dashboard.json":      read(t, source+"dashboard.json"),
	}
}

func TestThePrometheusRuleHoldsThePlainRules(t *testing.T) {
	type rules struct {
		Groups []struct {
			Name  string
			Rules []struct{ Alert, Expr, For string }
		}
	}
	var plain rules
	var wrapped struct{ Spec rules }
	if err := yaml.Unmarshal([]byte(read(t, examplesDir+"/monitoring/alerts.yaml")), &plain); err != nil {
		t.Fatal(err)
	}
	if err := yaml.Unmarshal([]byte(read(t, examplesDir+"/monitoring/prometheusrule.yaml")), &wrapped); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(plain, wrapped.Spec); diff != "" || len(plain.Groups) == 0 {
		t.Errorf("of %d groups (-plain +wrapped):\n%s", len(plain.Groups), diff)
	}
}
