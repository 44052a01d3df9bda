package cli_test

import (
	"bufio"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestBadUsageExits2(t *testing.T) {
	s := rendered(t, false)
	for command, says := range map[string]string{
		"stauts":                              "status",
		"config gte":                          "unknown command",
		"status extra":                        "unknown command",
		"status --colour":                     "unknown flag",
		"status -o xml":                       "write text or wide or json or yaml",
		"status --watch --check":              "status --help",
		"status --join 127.0.0.1:1":           "without a scheme or port",
		"wait":                                `"for" not set`,
		"wait --for Done":                     "write one of StartBootstrap",
		"wait --for Complete --timeout 30":    "with its unit",
		"apply":                               "apply --help",
		"apply cluster.yaml":                  "--config FILE",
		"set-aside":                           "give one LABEL",
		"status --assets cluster.yaml":        "is a file",
		"completion csh":                      "invalid argument",
		"set-aside data":                      "write it in hex",
		"node":                                "not a host's bundle",
		"status --assets prod":                "admin/ or hosts/NAME",
		"render --config cluster.yaml":        `"out" not set`,
		"render --config none.yaml --out x":   "give --config the path",
		"render --config prod --out x":        "give --config the path",
		"render --config cluster.yaml --out=": "name a directory",
		"render --config cluster.yaml --out cluster.yaml": "give --out a directory",
	} {
		s.fails(2, command, says)
	}
}

func TestMissingBundleExits2(t *testing.T) {
	s := newShell(t)
	for _, command := range []string{
		"install", "bootstrap", "node", "gateway", "release", "status", "wait --for Complete",
		"doctor", "config get", "apply --reissue cp-1", "set-aside bad", "unpublish",
	} {
		s.fails(2, command, "no-bundle is not a bundle", "--assets")
	}
	s.fails(2, "status --assets flag-wins", "flag-wins is not a bundle")
	s.env = []string{"ETCDPIVOT_SANDBOX=lab"}
	s.fails(2, "status", "no-bundle is not a bundle", `put "etcdpivot sandbox exec --" before`)
}

func TestBadConfigExits2AndWritesNothing(t *testing.T) {
	s := rendered(t, false)
	s.stdin = strings.Replace(s.config(false), "name: cp-1", "name: ../cp-1", 1) + "colour: red\n"
	s.write("bad.yaml", s.stdin)
	for command, file := range map[string]string{
		"render --config bad.yaml --out new":  "bad.yaml",
		"render --config bad.yaml --out prod": "bad.yaml",
		"render --config - --out new":         "stdin",
		"apply --config bad.yaml":             "bad.yaml",
	} {
		s.fails(2, command, file+":5: nodes[0].name: ", file+":9: colour: unknown field; ")
	}
}

func TestUnsafeExits3AndChangesNothing(t *testing.T) {
	s := rendered(t, false)
	s.write("other.yaml", strings.Replace(s.config(false), "name: prod", "name: test", 1))
	s.fails(3, "render --config other.yaml --out prod", `keys of cluster "prod", not "test"`)

	s.write("data/member/snap/db", "someone's data")
	s.fails(3, "set-aside 5f0c --assets prod/hosts/cp-1", "nothing was changed")

	must(t, os.Remove(filepath.Join(s.dir, "prod/admin/private/ca.key")))
	s.fails(3, render, "put the old one back")
}

func TestNoAgentExits1(t *testing.T) {
	s := rendered(t, false)
	for _, command := range []string{"status", "status -o json", "status --check", "status --assets prod/hosts/cp-1", "config get", "release"} {
		s.fails(1, command, "no agent answers", "cp-1 at 127.0.0.1")
	}
	for _, silent := range []bool{false, true} {
		rendered(t, silent).fails(1, "wait --for Complete --timeout 200ms", "timed out after 200ms: no agent")
	}
}

func TestRenderKeepsKeysSecretAndTheSame(t *testing.T) {
	s := rendered(t, false)
	before := s.files()
	if s.run(0, render); s.files() != before {
		t.Error("a rerun changed a file")
	}
	var keys int
	for file := range strings.Lines(before) {
		if strings.Contains(file, "PRIVATE KEY") {
			if keys++; !strings.Contains(file, " -rw------- ") {
				t.Errorf("a key is not secret: %.100s", file)
			}
		}
	}
	if keys == 0 {
		t.Error("no key was written")
	}
}

func TestAHangUpEndsACommandUnlessItRunsUnderNohup(t *testing.T) {
	s := rendered(t, false)
	for wrapper, want := range map[string]string{"env --default-signal=HUP": "interrupted", "nohup": "timed out"} {
		args := append(strings.Fields(wrapper), program, "wait", "--assets", s.assets, "--for", "Complete", "--timeout", "3s")
		cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
		cmd.Dir = s.dir
		pipe, err := cmd.StderrPipe()
		must(t, errors.Join(err, cmd.Start()))
		// Its first line comes after it has set its signals up.
		said := bufio.NewReader(pipe)
		_, err = said.ReadString('\n')
		must(t, errors.Join(err, cmd.Process.Signal(syscall.SIGHUP)))
		rest, _ := io.ReadAll(said)
		if _ = cmd.Wait(); !strings.Contains(string(rest), want) {
			t.Errorf("under %s it says %q, want %q", wrapper, rest, want)
		}
	}
}

func TestDoctorSaysWhyItCannotAsk(t *testing.T) {
	s := rendered(t, false)
	if out, _ := s.run(1, "doctor"); !strings.Contains(out, "cp-1 at 127.0.0.1: connection refused") {
		t.Errorf("without an agent it says:\n%s", out)
	}
	s.write("prod/admin/pki/ca.crt", "torn")
	if out, _ := s.run(1, "doctor -o json"); !strings.Contains(out, "ca.crt") || !strings.Contains(out, `"cure"`) {
		t.Errorf("with a torn root it says:\n%s", out)
	}
}
