package etcdconfig

import (
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// Hook runs code on one of etcd's own goroutines, at the point where that logs a message. The logger is the only code of
// ours that etcd calls there. Each hook needs a test against the real etcd, since a new release may reword the message.
type Hook struct {
	Level   zapcore.Level
	Message string
	// Wanted, if set, says whether the hook has anything to do. etcd spends time on every request to make debug messages.
	Wanted func() bool
	Run    func()
}

// Into returns a logger with the hook, which writes the same as log.
func (h Hook) Into(log *zap.Logger) *zap.Logger {
	return log.WithOptions(zap.WrapCore(func(core zapcore.Core) zapcore.Core { return hookedCore{core, h} }))
}

type hookedCore struct {
	zapcore.Core
	hook Hook
}

func (c hookedCore) Enabled(level zapcore.Level) bool {
	return level == c.hook.Level && (c.hook.Wanted == nil || c.hook.Wanted()) || c.Core.Enabled(level)
}

func (c hookedCore) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if entry.Message == c.hook.Message {
		c.hook.Run()
	}
	return c.Core.Check(entry, checked)
}
