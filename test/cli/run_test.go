// Package cli_test runs the built program as a user does, without a cluster.
package cli_test

import (
	"fmt"
	"io/fs"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/etcdpivot/etcdpivot/test/internal/programs"
)

var program string

// ownMainVar makes this program end as soon as its own main function is reached.
const ownMainVar = "CLI_TEST_OWN_MAIN"

func TestMain(m *testing.M) {
	if os.Getenv(ownMainVar) != "" {
		log.Fatal("the importing program's main has run")
	}
	var err error
	if program, err = programs.Etcdpivot("plain"); err != nil {
		log.Fatal(err)
	}
	m.Run()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// shell is an empty working directory, whose default bundle does not exist.
type shell struct {
	t                  *testing.T
	dir, assets, stdin string
	env                []string
}

func newShell(t *testing.T) *shell { return &shell{t: t, dir: t.TempDir(), assets: "no-bundle"} }

// run fails the test unless the command exits with that code.
func (s *shell) run(code int, command string) (stdout, stderr string) {
	s.t.Helper()
	var out, errs strings.Builder
	cmd := exec.CommandContext(s.t.Context(), program, strings.Fields(command)...)
	cmd.Dir, cmd.Env = s.dir, append([]string{"ETCDPIVOT_ASSETS=" + s.assets}, s.env...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(s.stdin), &out, &errs
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != code {
		s.t.Errorf("etcdpivot %s: got %v, want exit code %d\n%s%s", command, err, code, &out, &errs)
	}
	return out.String(), errs.String()
}

// fails also checks that the command says this on stderr, prints no result, and changes no file.
func (s *shell) fails(code int, command string, says ...string) {
	s.t.Helper()
	before := s.files()
	stdout, stderr := s.run(code, command)
	for _, text := range says {
		if !strings.Contains(stderr, text) {
			s.t.Errorf("etcdpivot %s does not say %q:\n%s", command, text, stderr)
		}
	}
	if changed := s.files() != before; changed || stdout != "" {
		s.t.Errorf("etcdpivot %s printed %q; files changed: %t", command, stdout, changed)
	}
}

func (s *shell) write(name, content string) {
	path := filepath.Join(s.dir, name)
	must(s.t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(s.t, os.WriteFile(path, []byte(content), 0o600))
}

// files returns every name, mode and content below the directory.
func (s *shell) files() string {
	var all strings.Builder
	must(s.t, filepath.Walk(s.dir, func(path string, info fs.FileInfo, err error) error {
		var content []byte
		if err == nil && !info.IsDir() {
			content, err = os.ReadFile(path)
		}
		if err == nil {
			fmt.Fprintf(&all, "%s %s %q\n", path, info.Mode(), content)
		}
		return err
	}))
	return all.String()
}

// reservePort holds a loopback port for the test. It refuses connections, or if silent takes them and never answers.
func reservePort(t *testing.T, silent bool) int {
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	must(t, err)
	t.Cleanup(func() { syscall.Close(fd) })
	must(t, syscall.Bind(fd, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	if silent {
		must(t, syscall.Listen(fd, 16))
	}
	addr, err := syscall.Getsockname(fd)
	must(t, err)
	return addr.(*syscall.SockaddrInet4).Port
}

// config has one node, on loopback, at ports where no agent answers.
func (s *shell) config(silent bool) string {
	port := func() int { return reservePort(s.t, silent) }
	return fmt.Sprintf(`apiVersion: etcdpivot.io/v1alpha1
kind: Cluster
name: prod
bootstrap: {node: cp-1}
nodes: [{name: cp-1, address: 127.0.0.1}]
publish: {enabled: false}
ports: {client: %d, peer: %d, metrics: %d, agent: %d, gateway: %d}
storage: {dataDir: %q}
`, port(), port(), port(), port(), port(), filepath.Join(s.dir, "data"))
}

const render = "render --config cluster.yaml --out prod"

// rendered returns a shell that holds that config and its bundles, the administrator's as the default.
func rendered(t *testing.T, silent bool) *shell {
	s := newShell(t)
	s.write("cluster.yaml", s.config(silent))
	s.run(0, render)
	s.assets = "prod/admin"
	return s
}
