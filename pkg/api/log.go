package api

import "cmp"

// Log says what the agents, their members and the gateways log, and how.
type Log struct {
	Level  LogLevel  `json:"level,omitempty"`
	Format LogFormat `json:"format,omitempty"`
}

// LogLevel is LogInfo if it is empty.
type LogLevel string

// The values of LogLevel.
const (
	LogInfo    LogLevel = "Info"    // etcdpivot's steps, and etcd's errors
	LogVerbose LogLevel = "Verbose" // etcd's warnings too
	LogDebug   LogLevel = "Debug"   // all of etcd's usual log
)

// Verbosity returns the level as the flag -v gives it.
func (l LogLevel) Verbosity() int {
	switch l {
	case LogVerbose:
		return 1
	case LogDebug:
		return 2
	}
	return 0
}

// LogFormat is LogText if it is empty.
type LogFormat string

// The values of LogFormat.
const (
	LogText LogFormat = "Text"
	LogJSON LogFormat = "JSON"
)

func (l Log) check(ps *Problems) {
	oneOf(ps, "log.level", cmp.Or(l.Level, LogInfo), LogInfo, LogVerbose, LogDebug)
	oneOf(ps, "log.format", cmp.Or(l.Format, LogText), LogText, LogJSON)
}
