package etcdconfig

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// stockFlag ties a flag of stock etcd to the config, for both adoption and ejection.
type stockFlag struct {
	name string
	// get returns "" if the config leaves the setting out.
	get func(*api.Cluster) string
	// set reports whether the config can express the value.
	set func(*api.Cluster, string) bool
}

var stockFlags = []stockFlag{
	number("max-request-bytes", func(t *api.Tuning) *api.Size { return &t.MaxRequestSize }),
	number("max-txn-ops", func(t *api.Tuning) *uint32 { return &t.MaxTxnOps }),
	number("max-concurrent-streams", func(t *api.Tuning) *uint32 { return &t.MaxConcurrentStreams }),
	number("snapshot-count", func(t *api.Tuning) *uint32 { return &t.SnapshotCount }),
	duration("watch-progress-notify-interval", func(t *api.Tuning) *api.Duration { return &t.WatchProgressInterval }),
	duration("corrupt-check-time", func(t *api.Tuning) *api.Duration { return &t.CorruptionChecks.Interval }),
	{"feature-gates", getGates, setGates},
	logFlag("log-level", func(c *api.Cluster) *api.LogLevel { return &c.Log.Level }, []spelling[api.LogLevel]{{"debug", api.LogDebug}, {"info", ""}, {"warn", api.LogVerbose}, {"error", ""}}),
	logFlag("log-format", func(c *api.Cluster) *api.LogFormat { return &c.Log.Format }, []spelling[api.LogFormat]{{"json", api.LogJSON}, {"console", ""}}),
	{"tls-min-version", getMinVersion, func(c *api.Cluster, value string) bool { c.TLS.MinVersion = value; return true }},
	{
		"cipher-suites",
		func(c *api.Cluster) string { return strings.Join(c.TLS.CipherSuites, ",") },
		func(c *api.Cluster, value string) bool { c.TLS.CipherSuites = strings.Split(value, ","); return true },
	},
}

// Flags returns the settings that the config sets, as stock etcd's flags.
func Flags(cfg *api.Cluster) (flags state.Flags) {
	for _, f := range stockFlags {
		if value := f.get(cfg); value != "" {
			flags = append(flags, state.Flag{Name: f.name, Value: value})
		}
	}
	return flags
}

// SetFlag gives cfg the setting of a stock etcd's flag, and reports whether the config can express it. It does not validate.
func SetFlag(cfg *api.Cluster, flag state.Flag) bool {
	i := slices.IndexFunc(stockFlags, func(f stockFlag) bool { return f.name == flag.Name })
	return i >= 0 && stockFlags[i].set(cfg, flag.Value)
}

// tuning leaves a default out of the config, so that the cluster can still go back to a release that lacks the field.
func tuning[T comparable](name string, field func(*api.Tuning) *T, format func(T) string, parse func(string) (T, error)) stockFlag {
	var zero T
	get := func(c *api.Cluster) string {
		if value := *field(&c.Etcd.Tuning); value != zero {
			return format(value)
		}
		return ""
	}
	return stockFlag{name, get, func(c *api.Cluster, text string) bool {
		value, err := parse(text)
		if defaults := (api.Tuning{}).WithDefaults(); value == *field(&defaults) {
			value = zero
		}
		*field(&c.Etcd.Tuning) = value
		return err == nil
	}}
}

func number[T api.Size | uint32](name string, field func(*api.Tuning) *T) stockFlag {
	return tuning(name, field, func(n T) string { return strconv.FormatUint(uint64(n), 10) }, func(text string) (T, error) {
		n, err := strconv.ParseUint(text, 10, 32)
		// The largest number is etcd's way to say that there is no limit.
		if n == math.MaxUint32 && name == "max-concurrent-streams" {
			n = 0
		}
		return T(n), err
	})
}

func duration(name string, field func(*api.Tuning) *api.Duration) stockFlag {
	return tuning(name, field, func(d api.Duration) string { return time.Duration(d).String() }, func(text string) (d api.Duration, _ error) {
		if parsed, err := time.ParseDuration(text); err == nil && parsed == 0 {
			return 0, nil
		}
		err := d.UnmarshalText([]byte(text))
		return d, err
	})
}

type spelling[T ~string] struct {
	stock string
	ours  T
}

// logFlag is adopted but never handed back, because stock etcd logs much more at each level.
func logFlag[T ~string](name string, field func(*api.Cluster) *T, spellings []spelling[T]) stockFlag {
	return stockFlag{name: name, get: func(*api.Cluster) string { return "" }, set: func(c *api.Cluster, text string) bool {
		i := slices.IndexFunc(spellings, func(s spelling[T]) bool { return s.stock == text })
		if i >= 0 {
			*field(c) = spellings[i].ours
		}
		return i >= 0
	}}
}

func getMinVersion(c *api.Cluster) string {
	if c.TLS.Version() == (api.TLS{}).Version() {
		return ""
	}
	return "TLS1.3"
}

func getGates(c *api.Cluster) string {
	checks := c.Etcd.CorruptionChecks
	if checks.AtStart == nil && checks.AfterCompaction == nil {
		return ""
	}
	checks = c.Etcd.WithDefaults().CorruptionChecks
	return fmt.Sprintf("InitialCorruptCheck=%t,CompactHashCheck=%t", *checks.AtStart, *checks.AfterCompaction)
}

func setGates(c *api.Cluster, text string) bool {
	for gate := range strings.SplitSeq(text, ",") {
		name, value, _ := strings.Cut(strings.TrimSpace(gate), "=")
		var off *bool
		if on, err := strconv.ParseBool(value); err != nil {
			return false
		} else if !on {
			off = new(false)
		}
		switch name {
		case "InitialCorruptCheck":
			c.Etcd.CorruptionChecks.AtStart = off
		case "CompactHashCheck":
			c.Etcd.CorruptionChecks.AfterCompaction = off
		default:
			return false
		}
	}
	return true
}
