package cli_test

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/test/internal/programs"
)

// buildExampleOutside builds examples/installer in a module of its own, which cannot import internal packages.
func buildExampleOutside(t *testing.T) string {
	const module = "github.com/etcdpivot/etcdpivot"
	root, outside := programs.Root(), newShell(t)
	// The copy of go.mod asks for the versions that are already in the module cache.
	for _, file := range []string{"examples/installer/main.go", "go.mod", "go.sum"} {
		content, err := os.ReadFile(filepath.Join(root, file))
		must(t, err)
		outside.write(filepath.Base(file), string(content))
	}
	for _, args := range [][]string{
		{"mod", "edit", "-module=example.com/installer", "-require=" + module + "@v0.0.0", "-replace=" + module + "=" + root},
		{"build", "-buildvcs=false", "-ldflags=-w", "-o", "installer", "."},
	} {
		cmd := exec.CommandContext(t.Context(), "go", args...)
		cmd.Dir, cmd.Env = outside.dir, append(os.Environ(), "GOPROXY=off", "GOWORK=off", "CGO_ENABLED=0")
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("go %s: %v\n%s", args[0], err, out)
		}
	}
	return filepath.Join(outside.dir, "installer")
}

func TestTheGoExampleInstallsAClusterFromAnotherModule(t *testing.T) {
	example, s := buildExampleOutside(t), newShell(t)
	// The ports are reserved on 127.0.0.1, and so are free on the other loopback addresses.
	s.write("cluster.yaml", strings.NewReplacer("{node: cp-1}", "{address: 127.0.0.2}", "127.0.0.1", "127.0.0.3").Replace(s.config(false)))
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	command := func(log io.Writer, args ...string) *exec.Cmd {
		cmd := exec.CommandContext(ctx, args[0], args[1:]...)
		// The empty environment leaves the example no etcdpivot to find.
		cmd.Dir, cmd.Env, cmd.Stderr = s.dir, []string{}, log
		return cmd
	}

	install := command(t.Output(), example, "cluster.yaml", "prod", "disks")
	pipe, err := install.StdoutPipe()
	must(t, err)
	must(t, install.Start())
	stdout := bufio.NewReader(pipe)
	if line, _ := stdout.ReadString('\n'); line != "Boot the nodes now.\n" {
		cancel()
		t.Fatalf("the example printed %q, and ended with %v", line, install.Wait())
	}

	// The test stands in for the node's kubelet, and runs what the installed pod would.
	node := command(t.Output(), program, "node", "--assets", "disks/cp-1"+api.DefaultAssets, "--data-dir", "disks/cp-1/data")
	must(t, node.Start())
	defer func() {
		must(t, node.Process.Signal(syscall.SIGTERM))
		must(t, node.Wait())
	}()

	members, err := io.ReadAll(stdout)
	must(t, errors.Join(err, install.Wait()))
	if want := "cp-1 is a voter at 127.0.0.3.\n"; string(members) != want {
		t.Errorf("got %q, want %q", members, want)
	}
}
