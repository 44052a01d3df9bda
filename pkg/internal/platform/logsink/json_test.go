package logsink

import (
	"bytes"
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"k8s.io/klog/v2/textlogger"
)

func TestEveryEntryBecomesOneJSONObject(t *testing.T) {
	var lines [3]bytes.Buffer
	textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(&lines[0]))).Error(errors.New(`a "b" c=d`), "Step put off", "tries", 3, "hosts", []string{"x y"}, "level", "high")
	textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(&lines[1]))).Info("Joined", "n", 1, "why", "one\ntwo")
	lines[2].WriteString("panic: \xff\n")
	for i, want := range []string{
		`"level":"ERROR","msg":"Step put off","err":"a \"b\" c=d","tries":3,"hosts":["x y"],"level_":"high","caller":"json_test.go:`,
		`"msg":"Joined why=<\n\tone\n\ttwo\n >","n":1,`,
		`"msg":"panic: \ufffd"}`,
	} {
		if got := toJSON(lines[i].Bytes()); !json.Valid(got) || bytes.Count(got, []byte("\n")) != 1 || !strings.Contains(string(got), want) {
			t.Errorf("%s\nbecomes %s\nwant    %s", &lines[i], got, want)
		}
	}
}
