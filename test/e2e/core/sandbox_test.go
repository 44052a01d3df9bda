package core

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
	"github.com/etcdpivot/etcdpivot/test/internal/programs"
)

// shell runs a script as a user's shell test would, with etcdpivot and etcdctl on its PATH.
func shell(t *testing.T, script string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "bash", "-euxo", "pipefail", "-c", script)
	cmd.Dir = t.TempDir()
	cmd.Env = append(os.Environ(), "PATH="+filepath.Dir(e2e.Binary)+":"+filepath.Dir(e2e.Etcdctl)+":"+os.Getenv("PATH"))
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return string(out)
}

// supported skips a test that starts its sandbox by command, where StartT would.
func supported(t *testing.T) {
	t.Helper()
	e2e.Start(t, sandbox.Options{NoKube: true, HoldAt: api.StageStartBootstrap})
}

func TestShellExampleOfTheManual(t *testing.T) {
	supported(t)
	manual, err := programs.Page(programs.Root(), "sandbox.md")
	if err != nil {
		t.Fatal(err)
	}
	_, example, _ := strings.Cut(string(manual), "## Shell tests")
	_, example, _ = strings.Cut(example, "```sh\n")
	example, _, _ = strings.Cut(example, "```")
	const more = `
		etcdpivot sandbox kill cp-3
		etcdpivot sandbox exec -- etcdpivot wait --for condition=Degraded --timeout 1m
		etcdpivot sandbox exec -- sh -c 'exit 7' || echo "exec gave $?"
		rm -r demo/bundles/admin
		etcdpivot sandbox down; trap - EXIT; test ! -e demo`
	if out := shell(t, example+more); !e2e.ContainsAll(out, "\nheld: ScaleUp\n", "\nsurvived: yes\n", "\nexec gave 7\n") {
		t.Errorf("the example printed:\n%s", out)
	}
}

func TestUpReturnsAtTheStageAskedFor(t *testing.T) {
	supported(t)
	out := shell(t, `export ETCDPIVOT_SANDBOX=$PWD/lab
		for hold in "--hold HandOver" ""; do (
			etcdpivot sandbox up --dir lab --no-kube --nodes 1 $hold
			trap 'etcdpivot sandbox down' EXIT
			etcdpivot sandbox exec -- etcdpivot status -o yaml | grep -E '^stage:|AllServing'
		) done`)
	if !e2e.InOrder(out, "held before HandOver", "reason: AllServing", "\nstage: ScaleUp\n", "reason: AllServing", "\nstage: Complete\n") {
		t.Errorf("it printed:\n%s", out)
	}
}

func TestSandboxRunsInAnyDirectoryAndLeavesNothing(t *testing.T) {
	supported(t)
	out := shell(t, fmt.Sprintf(`mkdir elsewhere tmp; cd elsewhere
		TMPDIR="$OLDPWD/tmp" %q sandbox run
		test -z "$(find . ../tmp -mindepth 1)"`, e2e.Binary))
	if !e2e.ContainsAll(out, "no orphan", "no lost write", "leader crash") || strings.Contains(out, "BROKEN") {
		t.Errorf("sandbox run printed:\n%s", out)
	}
}

func TestInterruptedRunLeavesNothing(t *testing.T) {
	supported(t)
	tmp := t.TempDir()
	cmd := exec.CommandContext(t.Context(), e2e.Binary, "sandbox", "run", "--no-kube")
	cmd.Env = append(os.Environ(), "TMPDIR="+tmp)
	stderr, err := cmd.StderrPipe()
	if err = errors.Join(err, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	var said strings.Builder
	for lines := bufio.NewScanner(stderr); lines.Scan(); {
		if said.WriteString(lines.Text() + "\n"); strings.Contains(lines.Text(), "RemoveBootstrap") {
			_ = cmd.Process.Signal(os.Interrupt)
			break
		}
	}
	_, _ = io.Copy(&said, stderr)
	if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != 1 || !e2e.ContainsAll(said.String(), "nothing is published", "interrupted") {
		t.Errorf("%v:\n%s", cmd.ProcessState, &said)
	}
	left, _ := os.ReadDir(tmp)
	e2e.Equal(t, "files left", len(left), 0)
	commands, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, file := range commands {
		if line, _ := os.ReadFile(file); strings.Contains(string(line), tmp) {
			t.Errorf("%q still runs", line)
		}
	}
}

func TestRootlessRunWorksOrSaysWhyNot(t *testing.T) {
	supported(t)
	tmp, err := os.MkdirTemp("", "etcdpivot-rootless-")
	program, readErr := os.ReadFile(e2e.Binary)
	if err = errors.Join(err, readErr); err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(tmp)
	// The copy is written by a child: a descriptor that a parallel fork inherited would make it "text file busy".
	write := exec.CommandContext(t.Context(), "sh", "-c", `cat > "$0/etcdpivot" && chmod 777 "$0" "$0/etcdpivot"`, tmp)
	write.Stdin = bytes.NewReader(program)
	if err := write.Run(); err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), filepath.Join(tmp, "etcdpivot"), "sandbox", "run", "--no-kube", "--nodes", "1")
	cmd.Dir, cmd.Env = tmp, []string{"TMPDIR=" + tmp}
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	}
	switch out, err := cmd.CombinedOutput(); {
	case err == nil && strings.Contains(string(out), "no lost write"):
	case strings.Contains(string(out), "allow unprivileged user namespaces"):
		t.Skipf("this machine allows none, and the command says so: %s", out)
	default:
		t.Fatalf("%v\n%s", err, out)
	}
}

func TestMissingProgramsAreATypedError(t *testing.T) {
	_, err := sandbox.Start(t.Context(), sandbox.Options{Binary: e2e.Binary, KubeBinDir: t.TempDir()})
	if unsupported, ok := errors.AsType[*sandbox.UnsupportedError](err); !ok || !strings.Contains(unsupported.Cure, "--no-kube") {
		t.Errorf("got %v", err)
	}
}

func TestKillReturnsOnceTheMemberIsGoneToo(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: e2e.FoundOnNode})
	h := c.Host("cp-1")
	for range 3 {
		c.Healthy()
		c.Must(h.Kill())
		for _, port := range []string{"10.77.0.11:2379", "10.77.0.11:2380"} {
			if conn, err := c.Client().Dial(c.Ctx, "tcp", port); err == nil {
				_ = conn.Close()
				t.Errorf("%s is still open", port)
			}
		}
		c.Must(h.Start())
	}
}

func TestFreezeReturnsOnceTheMemberHasStopped(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: e2e.FoundOnNode})
	h := c.Host("cp-1")
	c.Healthy()
	agent, err := h.Process()
	c.Must(err)
	// The kernel hands a signal to the first thread. Here that thread waits for a core, as on a busy machine.
	_, err = h.Spawn(sandbox.Command{Args: []string{"sh", "-ec", fmt.Sprintf(`
		core=$(taskset -cp $$ | grep -o '[0-9]*$')
		for process in $$ $(cat /proc/%d/task/*/children); do taskset -cp $core $process; done
		chrt --idle -p 0 $process
		echo starving; while :; do :; done`, agent.PID)}, Name: "rival"})
	c.Must(err)
	c.LogSays("rival", "starving")
	client := c.EtcdOf(h)
	for range 10 {
		c.Eventually(func() error { _, err := client.Get(c.Ctx, "/key"); return err })
		c.Must(h.Freeze())
		ctx, cancel := context.WithTimeout(c.Ctx, 50*time.Millisecond)
		_, err := client.Get(ctx, "/key")
		cancel()
		if err == nil {
			t.Error("the frozen member answered")
		}
		c.Must(h.Heal())
	}
}
