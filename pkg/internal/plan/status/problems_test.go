package status_test

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/status"
)

func TestAStatusOfThePreviousReleaseStillShowsItsProblems(t *testing.T) {
	const sent = `{"stage": "Complete", "hosts": [{"name": "cp-2", "notes": ["its clock is 3s ahead"]}], "conditions": [
		{"type": "Available", "status": "True"}, {"type": "Degraded", "status": "True", "message": "cp-3 does not answer"}]`
	for ending, want := range map[string][]string{"}": {"cp-3 does not answer", "its clock is 3s ahead"}, `, "problems": []}`: nil} {
		var s api.Status
		if err := json.Unmarshal([]byte(sent+ending), &s); err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, p := range status.WithProblems(s).Problems {
			got = append(got, p.Cause)
		}
		if !slices.Equal(got, want) {
			t.Errorf("a status that ends in %s has the problems %q, want %q", ending, got, want)
		}
	}
}
