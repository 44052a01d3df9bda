package core

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"sigs.k8s.io/yaml"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

// queries are those of the alerts and the dashboard.
func queries(c *e2e.Cluster) (all []string) {
	type queries []struct{ Expr string }
	for _, file := range []string{"alerts.yaml", "dashboard.json"} {
		var asset struct {
			Groups []struct{ Rules queries }
			Panels []struct{ Targets queries }
		}
		c.Must(yaml.Unmarshal(c.Shipped("manifests/monitoring/"+file), &asset))
		var found queries
		for _, group := range asset.Groups {
			found = append(found, group.Rules...)
		}
		for _, panel := range asset.Panels {
			found = append(found, panel.Targets...)
		}
		if len(found) == 0 {
			c.T.Fatalf("%s has no query", file)
		}
		for _, query := range found {
			all = append(all, query.Expr)
		}
	}
	return all
}

var (
	// noSelector matches what holds a name that is not a metric's: label lists, ranges, functions and keywords.
	noSelector = regexp.MustCompile(`\b(by|on) \([^)]*\)|\[[^\]]*\]|\w+ ?\(|\b(and|or|unless|sum|min|max|count)\b`)
	selector   = regexp.MustCompile(`\b([a-zA-Z_][\w:]*)(\{[^}]*\})?`)
	matcher    = regexp.MustCompile(`(\w+)(=~|=|!=)"([^"]*)"`)
)

// unmatched says which metrics of the query, or which label values that it names, no sample has.
func unmatched(query string, samples model.Vector) (errs []error) {
	for _, s := range selector.FindAllStringSubmatch(noSelector.ReplaceAllString(query, " "), -1) {
		named := slices.DeleteFunc(slices.Clone(samples), func(sample *model.Sample) bool { return string(sample.Metric[model.MetricNameLabel]) != s[1] })
		// Prometheus itself adds up, and the label job.
		if len(named) == 0 && s[1] != "up" {
			errs = append(errs, fmt.Errorf("there is no metric %s, in %s", s[1], query))
		}
		for _, m := range matcher.FindAllStringSubmatch(s[2], -1) {
			for value := range strings.SplitSeq(m[3], "|") {
				if m[1] != "job" && !slices.ContainsFunc(named, func(sample *model.Sample) bool { return string(sample.Metric[model.LabelName(m[1])]) == value }) {
					errs = append(errs, fmt.Errorf("%s never has %s=%q, in %s", s[1], m[1], value, query))
				}
			}
		}
	}
	return errs
}

// scrape reads one host's metrics from another. The parser refuses a family that comes twice.
func scrape(c *e2e.Cluster, from, h *sandbox.Host) (samples model.Vector, err error) {
	client := http.Client{Transport: &http.Transport{DialContext: from.Dial, DisableKeepAlives: true}}
	req, _ := http.NewRequestWithContext(c.Ctx, http.MethodGet, "http://"+netip.AddrPortFrom(h.Address(), 2381).String()+"/metrics", nil)
	resp, err := client.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	if err != nil {
		return nil, err
	}
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(string(text)))
	c.Must(err)
	for _, family := range families {
		more, err := expfmt.ExtractSamples(&expfmt.DecodeOptions{}, family)
		c.Must(err)
		samples = append(samples, more...)
	}
	return samples, nil
}

func TestAlertsAndPanelsUseMetricsThatExist(t *testing.T) {
	c := e2e.Installed(t, func(cfg *api.Cluster) { cfg.Backup.Schedule, cfg.Backup.Continuous.Enabled = "@every 1m", true })
	// Only a host that has led has counted steps.
	h, from := c.Leader(), c.Follower()
	if _, err := scrape(c, from, h); err == nil {
		t.Fatal("the metrics are open to other hosts by default")
	}
	c.Expect(c.Apply(func(cfg *api.Cluster) { cfg.Metrics.Expose = true }), 0)
	c.Until("there is a snapshot", func(s api.Status) bool { return s.LastBackup != nil })
	c.PublishWithCertificate(time.Hour)

	var samples model.Vector
	c.Eventually(func() (err error) {
		samples, err = scrape(c, from, h)
		errs := []error{err}
		for _, query := range queries(c) {
			errs = append(errs, unmatched(query, samples)...)
		}
		return errors.Join(errs...)
	})
	const wrong = `sum by (job) (rate(etcdpivot_typo[5m])) > 1 and on (job) etcdpivot_alarm{type="FULL"}`
	e2e.Equal(t, "faults found in a query with two", len(unmatched(wrong, samples)), 2)

	docs := string(c.Shipped("docs/monitoring.md"))
	family := regexp.MustCompile(`_(bucket|sum|count)$`)
	for _, sample := range samples {
		name := family.ReplaceAllString(string(sample.Metric[model.MetricNameLabel]), "")
		if strings.HasPrefix(name, "etcdpivot_") && !strings.HasPrefix(name, "etcdpivot_agent_process_") && !strings.Contains(docs, "| `"+name+"`") {
			t.Fatalf("docs/monitoring.md does not list %s", name)
		}
	}
}
