package cli

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/status"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
)

func TestStatusFitsAndHasTheProblemFirst(t *testing.T) {
	const id = 0xfedcba9876543210
	for name, address := range map[string]string{
		"cp-1": "10.0.0.11", "cp-2": "fd00:1234:5678:9abc:def0:1234:5678:9abc",
		"ip-10-120-130-140.eu-central-1.compute.internal": "10.120.130.140",
	} {
		s := api.Status{Name: "prod", Stage: api.StageComplete, WaitingFor: strings.Repeat("a member that is slow to answer, ", 9)}
		s.Members = []api.MemberStatus{{Name: name, ID: id, Address: netip.MustParseAddr(address), Leader: true, SizeBytes: 1, QuotaBytes: 2}}
		s.Conditions = []api.Condition{
			{Type: api.ConditionPublished, Status: api.False, Reason: api.ReasonDisabled, Message: "publishing is off"},
			{Type: api.ConditionDegraded, Status: api.True, Reason: "MemberDown", Message: name + " is down"},
		}
		s.Problems = []api.Finding{problem.AgentStopped.On(name, "%s is down", name).Finding(status.CheckConditions, api.SeverityError)}
		var narrow, wide strings.Builder
		statusText(&narrow, s)
		wideStatusText(&wide, s)
		text := narrow.String()
		if !strings.HasPrefix(text, "Problem: "+name+" is down\nCure:    start") || strings.Count(text, "Problem:") != 1 || !strings.Contains(text, " fedcba9876543210 ") {
			t.Errorf("got\n%s", text)
		}
		for line := range strings.SplitSeq(text, "\n") {
			if len(line) > 80 {
				t.Errorf("this is too wide: %s", line)
			}
		}
		if !strings.Contains(wide.String(), address) || !strings.Contains(wide.String(), "publishing is off") {
			t.Errorf("the wide form lacks something:\n%s", &wide)
		}
	}
}

func TestStatusSaysEachThingOnceAndWithItsCure(t *testing.T) {
	full := problem.BackupFailing.New("its last snapshot failed: the store is full").Finding(status.CheckHosts, api.SeverityWarning)
	second, third := full, full
	second.Host, third.Host = "cp-2", "cp-3"
	var text strings.Builder
	statusText(&text, api.Status{
		Stage: api.StageScaleUp, Archive: &api.ArchiveStatus{UnsavedSeconds: 40},
		Members:  []api.MemberStatus{{Name: "cp-1", Stock: true}},
		Problems: []api.Finding{problem.Adopting.New("the adoption has not ended").Finding(status.CheckConditions, api.SeverityWarning), second, third},
	})
	const want = `Problem: the adoption has not ended
Cure:    run "etcdpivot install" on each node that has not been taken over
Code:    Adopting

Problem: cp-2, cp-3: its last snapshot failed: the store is full
Cure:    check the store's free space, permissions, address and credentials, and
         try it with "etcdpivot snapshot save"
Code:    BackupFailing

Cluster:`
	if !strings.HasPrefix(text.String(), want) || strings.Contains(text.String(), "would be lost") {
		t.Errorf("got\n%s", &text)
	}
}
