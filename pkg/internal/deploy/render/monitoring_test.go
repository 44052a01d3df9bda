package render

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"github.com/etcdpivot/etcdpivot/pkg/api"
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
		"monitoring/prometheus.yaml":     read(t, source+"prometheus.yaml"),
		"monitoring/scrapeconfig.yaml":   read(t, source+"scrapeconfig.yaml"),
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

func TestBothScrapeConfigsScrapeTheExampleNodes(t *testing.T) {
	type static struct {
		Targets []string
		Labels  map[string]string
	}
	var plain struct {
		Jobs []struct {
			Name     string   `json:"job_name"`
			Interval string   `json:"scrape_interval"`
			Static   []static `json:"static_configs"`
		} `json:"scrape_configs"`
	}
	var operator struct {
		Spec struct {
			ScrapeInterval string
			StaticConfigs  []static
		}
	}
	var example api.Cluster
	for file, into := range map[string]any{"monitoring/prometheus.yaml": &plain, "monitoring/scrapeconfig.yaml": &operator, "cluster.yaml": &example} {
		if err := yaml.Unmarshal([]byte(read(t, examplesDir+"/"+file)), into); err != nil {
			t.Fatalf("%s: %v", file, err)
		}
	}
	if len(plain.Jobs) != 1 {
		t.Fatalf("prometheus.yaml has %d jobs", len(plain.Jobs))
	}
	var nodes []string
	for _, n := range example.Nodes {
		nodes = append(nodes, netip.AddrPortFrom(n.Address, 2381).String())
	}
	job := plain.Jobs[0]
	if diff := cmp.Diff([]static{{Targets: nodes}}, job.Static); diff != "" {
		t.Errorf("prometheus.yaml (-want +got):\n%s", diff)
	}
	if diff := cmp.Diff([]static{{nodes, map[string]string{"job": job.Name}}}, operator.Spec.StaticConfigs); diff != "" {
		t.Errorf("scrapeconfig.yaml (-want +got):\n%s", diff)
	}
	if operator.Spec.ScrapeInterval != job.Interval {
		t.Errorf("the operator scrapes every %s, and plain Prometheus every %s", operator.Spec.ScrapeInterval, job.Interval)
	}
}
