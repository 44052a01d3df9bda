package fleet

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

func TestAHostThatIsSlowCutOffOrStoppedHasItsOwnProblem(t *testing.T) {
	c := e2e.Installed(t)
	h := c.Follower()
	for _, trouble := range []struct {
		code       api.ProblemCode
		begin, end func() error
	}{
		{"HostUnresponsive", h.Freeze, h.Heal},
		{"HostUnreachable", h.Partition, h.Heal},
		{"AgentStopped", h.Kill, func() error { return h.Start() }},
	} {
		listed := func(findings []api.Finding) bool {
			return slices.ContainsFunc(findings, func(f api.Finding) bool {
				return f.Code == trouble.code && f.Host == h.Name && f.Severity == api.SeverityError && f.Cure != ""
			})
		}
		c.Must(trouble.begin())
		c.Until("status lists "+string(trouble.code), func(s api.Status) bool { return listed(s.Problems) })
		c.Eventually(func() error {
			var diagnosis struct{ Findings []api.Finding }
			result := c.Etcdpivot(c.Ctx, "doctor", "-o", "json")
			if err := json.Unmarshal([]byte(result.Stdout), &diagnosis); err != nil || !listed(diagnosis.Findings) {
				return fmt.Errorf("doctor does not list %s: %s", trouble.code, result.Stdout)
			}
			return nil
		})
		c.Must(trouble.end())
		c.Until("the problem has gone", func(s api.Status) bool { return len(s.Problems) == 0 && s.Is(api.ConditionNodesServing) })
	}
}
