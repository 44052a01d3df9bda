package logsink

import (
	"flag"
	"strconv"
	"sync"
	"sync/atomic"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

// asJSON is global, as klog's own settings are.
var asJSON atomic.Bool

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
	asJSON.Store(cfg.Format == api.LogJSON)
}
