// Package audit logs who did what from where, and what was refused. The rate is bounded, so that a caller cannot fill the disk.
package audit

import (
	"fmt"
	"sync/atomic"

	"golang.org/x/time/rate"
	"k8s.io/klog/v2"
)

// Caller is the other end of a connection.
type Caller struct{ Who, From string }

// trail has a rate of its own, so that a flood of refusals hides no action.
type trail struct {
	result  string
	limiter *rate.Limiter
	dropped atomic.Int64
}

var (
	actions  = &trail{result: "Done", limiter: rate.NewLimiter(5, 100)}
	refusals = &trail{result: "Refused", limiter: rate.NewLimiter(1, 50)}
)

// Action logs what the caller has had done. If err is set, it was begun and failed.
func (c Caller) Action(what string, err error) { actions.log(c, what, err) }

// Refusal logs what the caller was refused, and why.
func (c Caller) Refusal(what string, why error) { refusals.log(c, what, why) }

func (t *trail) log(c Caller, what string, err error) {
	if !t.limiter.Allow() {
		t.dropped.Add(1)
		return
	}
	result, reason := t.result, ""
	if err != nil {
		// A stranger chooses part of this text.
		if reason = fmt.Sprintf("%.300s", err); t == actions {
			result = "Failed"
		}
	}
	klog.InfoSDepth(2, "Audit", "result", result, "who", fmt.Sprintf("%.200s", c.Who), "from", c.From, "what", fmt.Sprintf("%.200s", what), "reason", reason, "dropped", t.dropped.Swap(0))
}
