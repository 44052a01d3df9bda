// Package programs builds the programs that the tests run.
package programs

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
)

// Root is the module's directory.
func Root() string {
	out, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}").Output()
	if err != nil {
		panic(fmt.Sprintf("the tests must run inside the module, with %s on PATH: %v", runtime.Version(), err))
	}
	return string(out[:len(out)-1])
}

// Etcdpivot builds the static binary with these flags into bin/test/NAME, and returns its path.
// The place is fixed, so that a binary that is current is not linked again.
func Etcdpivot(name string, flags ...string) (string, error) {
	return build(Root(), "./cmd/etcdpivot", filepath.Join(name, "etcdpivot"), flags...)
}

// Stock builds "etcd", "etcdctl" or "etcdutl" as upstream ships it, in the version that etcdpivot embeds.
func Stock(name string) (string, error) {
	return build(Root(), stockPackage(name), filepath.Join("stock", name))
}

// StockOf is Stock for one of the older versions in test/stock, each of which has a module of its own.
func StockOf(version, name string) (string, error) {
	return build(filepath.Join(Root(), "test", "stock", version), stockPackage(name), filepath.Join("stock", version, name))
}

func stockPackage(name string) string {
	if name == "etcd" {
		name = "server"
	}
	return "go.etcd.io/etcd/" + name + "/v3"
}

// building keeps parallel tests from writing one program at the same time.
var building sync.Mutex

func build(module, pkg, name string, flags ...string) (string, error) {
	building.Lock()
	defer building.Unlock()
	path := filepath.Join(Root(), "bin", "test", name)
	cmd := exec.Command("go", append(append([]string{"build", "-o", path}, flags...), pkg)...)
	cmd.Dir, cmd.Env = module, os.Environ()
	// Only the race detector needs cgo.
	if len(flags) == 0 || flags[0] != "-race" {
		cmd.Env = append(cmd.Env, "CGO_ENABLED=0")
	}
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s: %w\n%s", pkg, err, out)
	}
	return path, nil
}
