package member

import (
	"fmt"
	"log"
	"maps"
	"os"
	"slices"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
)

// klogCore routes etcd's log into klog. Many of etcd's warnings are routine while members join and leave, so warnings
// are shown from -v=1 and the rest from -v=2.
type klogCore struct{ fields []zapcore.Field }

func etcdLogger() *zap.Logger { return zap.New(klogCore{}).Named("etcd") }

// httpLog receives net/http's messages about broken connections.
func httpLog() *log.Logger { return zap.NewStdLog(etcdLogger()) }

func verbosityOf(level zapcore.Level) klog.Level {
	switch {
	case level >= zapcore.ErrorLevel:
		return 0
	case level == zapcore.WarnLevel:
		return 1
	case level == zapcore.InfoLevel:
		return 2
	}
	return 5
}

func (klogCore) Enabled(level zapcore.Level) bool { return klog.V(verbosityOf(level)).Enabled() }

func (c klogCore) With(fields []zapcore.Field) zapcore.Core {
	return klogCore{slices.Concat(c.fields, fields)}
}

func (c klogCore) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if c.Enabled(entry.Level) {
		return checked.AddCore(entry, c)
	}
	return checked
}

func (c klogCore) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	encoder := zapcore.NewMapObjectEncoder()
	for _, f := range slices.Concat(c.fields, fields) {
		f.AddTo(encoder)
	}
	var pairs []any
	for _, key := range slices.Sorted(maps.Keys(encoder.Fields)) {
		pairs = append(pairs, key, encoder.Fields[key])
	}
	if entry.Level < zapcore.ErrorLevel {
		klog.InfoS("etcd: "+entry.Message, pairs...)
		return nil
	}
	klog.ErrorS(nil, "etcd: "+entry.Message, pairs...)
	if entry.Level >= zapcore.PanicLevel {
		cause := entry.Message
		if err, ok := encoder.Fields["error"]; ok {
			cause = fmt.Sprintf("%s: %v", cause, err)
		}
		fmt.Fprintln(os.Stderr, process.FatalPrefix+cause)
	}
	return nil
}

func (klogCore) Sync() error { return nil }
