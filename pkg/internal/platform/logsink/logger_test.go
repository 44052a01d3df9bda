package logsink

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"reflect"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

// installed returns the log of this process, which is in that format until the test ends.
func installed(t *testing.T, format api.LogFormat, least slog.Level) *bytes.Buffer {
	var log bytes.Buffer
	Install(New(&log), least)
	SetFormat(format)
	t.Cleanup(func() {
		klog.ClearLogger()
		SetFormat(api.LogText)
		SetVerbosity(0)
	})
	return &log
}

// varying matches the time of either format, and the process ID of the text.
var varying = regexp.MustCompile(`"time":"[^"]+",|\d{4} [\d:.]{15} +\d+`)

func TestEachEntryHasItsLevelItsCallerAndItsFieldsInBothFormats(t *testing.T) {
	for _, c := range []struct {
		log        func()
		text, json string
	}{
		{
			func() { klog.InfoS("Joined", "n", 1, "took", time.Second, "size", api.GiB, "hosts", []string{"x y"}) },
			`I HERE] "Joined" n=1 took="1s" size="1.0 GiB" hosts=["x y"]`,
			`{"level":"INFO","msg":"Joined","n":1,"took":"1s","size":"1.0 GiB","hosts":["x y"],"caller":"HERE"}`,
		},
		{
			func() { klog.ErrorS(errors.New(`a "b" c=d`), "Put off", "level", "high", "why", "one\ntwo") },
			`E HERE] "Put off" err="a \"b\" c=d" level="high" why=<` + "\n\tone\n\ttwo\n >",
			`{"level":"ERROR","msg":"Put off","err":"a \"b\" c=d","level_":"high","why":"one\ntwo","caller":"HERE"}`,
		},
		{
			func() { klog.Warningf("The data is in [%s] now", "x") },
			`W HERE] The data is in [x] now`,
			`{"level":"WARN","msg":"The data is in [x] now","caller":"HERE"}`,
		},
		{
			func() { klog.V(2).InfoS("Detail", "err", nil) },
			`I HERE] "Detail" err=null`,
			`{"level":"INFO","msg":"Detail","err":null,"caller":"HERE"}`,
		},
		{
			func() { klog.Background().WithValues("library", true).Info("Called") },
			`I HERE] "Called" library=true`,
			`{"level":"INFO","msg":"Called","library":true,"caller":"HERE"}`,
		},
	} {
		log := installed(t, api.LogText, slog.LevelInfo)
		SetVerbosity(2)
		c.log()
		SetFormat(api.LogJSON)
		c.log()
		function := runtime.FuncForPC(reflect.ValueOf(c.log).Pointer())
		_, line := function.FileLine(function.Entry())
		want := strings.ReplaceAll(c.text+"\n"+c.json+"\n", "HERE", fmt.Sprint("logger_test.go:", line))
		if got := varying.ReplaceAllString(log.String(), ""); got != want || !strings.Contains(log.String(), `{"time":`) {
			t.Errorf("got\n%swant\n%s", log, want)
		}
	}
}

func TestANilValueDoesNotCrashTheLog(t *testing.T) {
	log := installed(t, api.LogJSON, slog.LevelInfo)
	klog.InfoS("Dialled", "at", (*url.URL)(nil))
	if !strings.Contains(log.String(), `"at":"<nil>"`) {
		t.Errorf("the log is %s", log)
	}
}

func TestEntriesBelowTheLeastLevelAreLeftOut(t *testing.T) {
	log := installed(t, api.LogText, slog.LevelWarn)
	klog.InfoS("routine")
	klog.Info("routine")
	klog.Warning("warned")
	klog.ErrorS(nil, "failed")
	if got := regexp.MustCompile(`routine|warned|failed`).FindAllString(log.String(), -1); len(got) != 2 || got[0] != "warned" {
		t.Errorf("the log is %s", log)
	}
}

func TestEveryLineOfAChildBecomesOneJSONObject(t *testing.T) {
	installed(t, api.LogJSON, slog.LevelInfo)
	for line, want := range map[string]string{
		`{"level":"INFO","msg":"etcd: ready"}` + "\n": `{"level":"INFO","msg":"etcd: ready"}` + "\n",
		"panic: \xff\n": `{"level":"INFO","msg":"panic: \ufffd"}` + "\n",
		`{"cut short`:   `{"level":"INFO","msg":"{\"cut short"}` + "\n",
		"7\n":           `{"level":"INFO","msg":"7"}` + "\n",
		"":              "",
	} {
		var log bytes.Buffer
		fmt.Fprint(New(&log), line)
		if got := varying.ReplaceAllString(log.String(), ""); got != want {
			t.Errorf("%q becomes %q, want %q", line, got, want)
		}
	}
}

func TestAFollowerIsToldOfEachFormat(t *testing.T) {
	installed(t, api.LogText, slog.LevelInfo)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var told []api.LogFormat
	FollowFormat(ctx, func(format api.LogFormat) {
		told = append(told, format)
		if format == api.LogJSON {
			cancel()
		}
		Configure(api.Log{Format: api.LogJSON})
	})
	if want := []api.LogFormat{api.LogText, api.LogJSON}; !slices.Equal(told, want) {
		t.Errorf("it was told %v, want %v", told, want)
	}
}
