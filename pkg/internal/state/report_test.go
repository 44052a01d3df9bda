package state_test

import (
	"encoding/json"
	"errors"
	"math"
	"reflect"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// A member that has never had a quorum, or whose disk is full, must still be able to say so.
func TestReportsSurviveTheWire(t *testing.T) {
	for _, size := range []api.Size{0, 1, 1536, 1 << 60, math.MaxInt64} {
		sent := state.Report{Member: &state.MemberReport{Size: size, Settings: state.Settings{Timing: api.TimingSlow}, Store: state.Store{DiskFree: size, Prefixes: []state.PrefixUsage{{Size: size}}}}}
		var got state.Report
		data, err := json.Marshal(sent)
		if err = errors.Join(err, json.Unmarshal(data, &got)); err != nil || !reflect.DeepEqual(got, sent) {
			t.Errorf("%s came back as %+v: %v", data, got.Member, err)
		}
	}
}
