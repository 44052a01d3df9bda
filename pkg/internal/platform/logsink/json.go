package logsink

import (
	"bytes"
	"context"
	"encoding/json"
	"log/slog"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// klogHeader is a severity, the date, the time, a process ID and a source line.
var klogHeader = regexp.MustCompile(`^([IWEF])\d{4} [\d:.]+ +\d+ (\S+)\] `)

// toJSON rewrites a log entry as one JSON object. It is done here, and not by another logger under klog, because klog's
// logger cannot change while the process runs, and because the member's lines and its panics come through here too.
func toJSON(entry []byte) []byte {
	text, level := strings.TrimSuffix(string(entry), "\n"), slog.LevelInfo
	var attrs []slog.Attr
	if header := klogHeader.FindStringSubmatch(text); header != nil {
		switch header[1] {
		case "W":
			level = slog.LevelWarn
		case "E", "F":
			level = slog.LevelError
		}
		text, attrs = splitPairs(text[len(header[0]):])
		attrs = append(attrs, slog.String("caller", header[2]))
	}
	var out bytes.Buffer
	record := slog.NewRecord(time.Now(), level, text, 0)
	record.AddAttrs(attrs...)
	_ = slog.NewJSONHandler(&out, nil).Handle(context.Background(), record)
	return out.Bytes()
}

// splitPairs reads klog's `"message" key="text" key=JSON`. What follows a value of any other form stays in the message.
func splitPairs(text string) (message string, attrs []slog.Attr) {
	quoted, err := strconv.QuotedPrefix(text)
	if err != nil {
		return text, nil
	}
	message, _ = strconv.Unquote(quoted)
	rest := text[len(quoted):]
	for strings.HasPrefix(rest, " ") {
		key, value, _ := strings.Cut(rest[1:], "=")
		// A key of the line must not replace a field of the record.
		if key == slog.TimeKey || key == slog.LevelKey || key == slog.MessageKey || key == "caller" {
			key += "_"
		}
		var raw json.RawMessage
		if quoted, err := strconv.QuotedPrefix(value); err == nil {
			plain, _ := strconv.Unquote(quoted)
			attrs, rest = append(attrs, slog.String(key, plain)), value[len(quoted):]
		} else if json.NewDecoder(strings.NewReader(value)).Decode(&raw) == nil && strings.HasPrefix(value, string(raw)) {
			attrs, rest = append(attrs, slog.Any(key, raw)), value[len(raw):]
		} else {
			break
		}
	}
	return message + rest, attrs
}
