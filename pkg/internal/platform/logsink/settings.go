package logsink

import (
	"context"
	"flag"
	"strconv"
	"sync"
	"sync/atomic"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
)

// The format is global, as klog's own settings are.
var (
	asJSON        atomic.Bool
	formatChanged wake.Signal
)

// KlogFlags returns the flags through which alone klog's settings can be changed.
func KlogFlags() *flag.FlagSet {
	var flags flag.FlagSet
	klog.InitFlags(&flags)
	return &flags
}

// Verbosity returns klog's present level.
func Verbosity() int {
	v := 0
	for v < 10 && klog.V(klog.Level(v+1)).Enabled() {
		v++
	}
	return v
}

// SetVerbosity changes klog's level while the process runs.
func SetVerbosity(v int) {
	if v != Verbosity() {
		_ = KlogFlags().Set("v", strconv.Itoa(v))
	}
}

// startedWith is the level of the flag -v, below which no config goes.
var startedWith = sync.OnceValue(Verbosity)

// VerbosityFor returns the level that this process has under that config.
func VerbosityFor(cfg api.Log) int { return max(startedWith(), cfg.Level.Verbosity()) }

// Configure makes this process log as the config says.
func Configure(cfg api.Log) {
	SetVerbosity(VerbosityFor(cfg))
	SetFormat(cfg.Format)
}

// Format returns the present format of this process's log.
func Format() api.LogFormat {
	if asJSON.Load() {
		return api.LogJSON
	}
	return api.LogText
}

// SetFormat changes the format while the process runs.
func SetFormat(format api.LogFormat) {
	if wanted := format == api.LogJSON; asJSON.Swap(wanted) != wanted {
		formatChanged.Notify()
	}
}

// FollowFormat calls tell with the present format, and again after each change, until ctx ends.
func FollowFormat(ctx context.Context, tell func(api.LogFormat)) {
	for ctx.Err() == nil {
		changed := formatChanged.Since(formatChanged.Epoch())
		tell(Format())
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}
