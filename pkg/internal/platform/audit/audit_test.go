package audit

import (
	"errors"
	"strings"
	"testing"

	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"
)

func TestAFloodOfRefusalsIsBoundedAndHidesNoAction(t *testing.T) {
	var log strings.Builder
	klog.SetLogger(textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(&log))))
	defer klog.ClearLogger()
	stranger := Caller{Who: strings.Repeat("w", 1<<20), From: "10.0.0.9:1"}
	for range 10_000 {
		stranger.Refusal("connect", errors.New(strings.Repeat("x", 1000)))
	}
	Caller{Who: "admin"}.Action("apply", nil)
	if refused := strings.Count(log.String(), `result="Refused"`); refused > 200 || log.Len() > 200<<10 || refusals.dropped.Load() == 0 {
		t.Errorf("%d refusals were logged, in %d bytes", refused, log.Len())
	}
	if !strings.Contains(log.String(), `result="Done" who="admin"`) {
		t.Error("the action is missing")
	}
}
