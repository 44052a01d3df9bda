//go:build heavy

package alerts

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
	"github.com/etcdpivot/etcdpivot/test/internal/prometheus"
)

// incident is a fault, the alerts that it must raise, and the cure that must clear them.
type incident struct {
	name   string
	alerts []string
	// nodes is 3 unless set.
	nodes int
	kube  bool
	// unfinished leaves the install to the incident.
	unfinished bool
	configure  []func(*api.Cluster)
	// scale is faultScale unless set.
	scale prometheus.Scale
	// stage is called before any process has started. It returns the fault and the cure.
	stage func(c *e2e.Cluster) (fault, cure func())
}

// faultScale scrapes once a second, and lets no alert wait for more than 20 s.
var faultScale = prometheus.Scale{Limit: 10 * time.Minute, Divisor: 30}

// gentleScale is for a fault that faultScale would outrun. It scrapes every 5 s, and lets no alert wait for more than 40 s.
var gentleScale = prometheus.Scale{Limit: 4 * time.Minute, Divisor: 6}

func incidents() []incident {
	return slices.Concat(clusterIncidents, databaseIncidents, upkeepIncidents)
}

func TestAlertsFireAndClear(t *testing.T) {
	t.Parallel()
	for _, in := range incidents() {
		t.Run(in.name, func(t *testing.T) {
			opts := sandbox.Options{NoKube: !in.kube, Nodes: in.nodes, HoldAt: api.StageStartBootstrap, Configure: e2e.With(e2e.FoundOnNode, exposed, e2e.With(in.configure...))}
			c := e2e.Start(t, opts)
			fault, cure := in.stage(c)
			if !in.unfinished {
				c.Must(c.Resume(c.Ctx))
				c.Healthy()
			}
			m := monitor(c, cmp.Or(in.scale, faultScale))
			for _, alert := range in.alerts {
				m.awaitsQuiet(fmt.Sprintf("ALERTS{alertname=%q}", alert))
			}
			fault()
			for _, alert := range in.alerts {
				m.awaits(fmt.Sprintf(`ALERTS{alertname=%q,alertstate="firing"}`, alert))
			}
			cure()
			for _, alert := range in.alerts {
				m.awaitsQuiet(fmt.Sprintf("ALERTS{alertname=%q}", alert))
			}
			t.Log("Fired:", m.fired())
		})
	}
}

func TestAlertsEachHaveAnIncident(t *testing.T) {
	var file struct {
		Groups []struct{ Rules []struct{ Alert string } }
	}
	data, err := os.ReadFile("../../../manifests/monitoring/alerts.yaml")
	if err = cmp.Or(err, yaml.Unmarshal(data, &file)); err != nil {
		t.Fatal(err)
	}
	var shipped, staged []string
	for _, group := range file.Groups {
		for _, rule := range group.Rules {
			shipped = append(shipped, rule.Alert)
		}
	}
	for _, in := range incidents() {
		staged = append(staged, in.alerts...)
	}
	slices.Sort(shipped)
	slices.Sort(staged)
	e2e.Equal(t, "the alerts that have an incident", slices.Compact(staged), shipped)
}
