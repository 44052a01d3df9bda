package logsink

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"
)

const callerKey = "caller"

// Install sends klog's entries to a writer, in the format of the moment. It leaves out those below the least level.
// It must be called before any other goroutine logs.
func Install(to io.Writer, least slog.Level) {
	l := logger{to: to, least: least, text: textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(to)))}
	klog.SetLoggerWithOptions(logr.New(l), klog.WriteKlogBuffer(l.unstructured))
}

// logger hands each entry to klog's text logger or to slog's JSON handler. It makes that choice for each entry, because
// klog's own logger cannot be replaced while the process runs.
type logger struct {
	to    io.Writer
	least slog.Level
	text  logr.Logger
	// depth is how many frames lie between the call to be named and logr.
	depth int
	pairs []any
}

func (logger) Init(logr.RuntimeInfo) {}

// Enabled leaves the verbosity to klog, which has checked it already.
func (logger) Enabled(int) bool { return true }

func (l logger) WithCallDepth(depth int) logr.LogSink {
	l.depth += depth
	return l
}

func (l logger) WithValues(pairs ...any) logr.LogSink {
	l.pairs = slices.Concat(l.pairs, pairs)
	return l
}

func (l logger) WithName(name string) logr.LogSink { return l.WithValues("logger", name) }

func (l logger) Info(_ int, message string, pairs ...any) { l.log(slog.LevelInfo, message, pairs) }

func (l logger) Error(err error, message string, pairs ...any) {
	if err != nil {
		pairs = append([]any{"err", err}, pairs...)
	}
	l.log(slog.LevelError, message, pairs)
}

func (l logger) log(level slog.Level, message string, pairs []any) {
	// These are this function, Info or Error, and logr's method of that name.
	const ownFrames = 3
	depth := l.depth + ownFrames
	pairs = slices.Concat(l.pairs, pairs)
	switch {
	case level < l.least:
	case asJSON.Load():
		_, file, line, _ := runtime.Caller(depth)
		caller := slog.String(callerKey, fmt.Sprintf("%s:%d", filepath.Base(file), line))
		_, _ = l.to.Write(jsonLine(level, message, append(fields(pairs), caller)...))
	case level == slog.LevelError:
		l.text.WithCallDepth(depth).Error(nil, message, pairs...)
	default:
		l.text.WithCallDepth(depth).Info(message, pairs...)
	}
}

// unstructured takes the entries of calls such as klog.Warningf, which have a message and no fields.
// logr has no level for warnings, so klog gives theirs only in its header: "W0102 15:04:05.000000 PID FILE:LINE] ".
func (l logger) unstructured(entry []byte) {
	level := slog.LevelError
	switch entry[0] {
	case 'I':
		level = slog.LevelInfo
	case 'W':
		level = slog.LevelWarn
	}
	if level < l.least {
		return
	}
	if asJSON.Load() {
		header, message, _ := strings.Cut(strings.TrimSuffix(string(entry), "\n"), "] ")
		entry = jsonLine(level, message, slog.String(callerKey, header[strings.LastIndexByte(header, ' ')+1:]))
	}
	_, _ = l.to.Write(entry)
}

// fields gives a value such as a duration or a size the spelling that it has in the text format.
func fields(pairs []any) []slog.Attr {
	attrs := slog.Group("", pairs...).Value.Group()
	for i, attr := range attrs {
		if value, is := attr.Value.Any().(fmt.Stringer); is {
			// Unlike a direct call of String, this survives a nil pointer.
			attrs[i].Value = slog.StringValue(fmt.Sprint(value))
		}
		// An entry's own field must not replace one that every line has.
		if slices.Contains([]string{slog.TimeKey, slog.LevelKey, slog.MessageKey, callerKey}, attr.Key) {
			attrs[i].Key += "_"
		}
	}
	return attrs
}

func jsonLine(level slog.Level, message string, attrs ...slog.Attr) []byte {
	record := slog.NewRecord(time.Now(), level, message, 0)
	record.AddAttrs(attrs...)
	var line bytes.Buffer
	_ = slog.NewJSONHandler(&line, nil).Handle(context.Background(), record)
	return line.Bytes()
}
