// Package programs builds the programs that the tests run.
package programs

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"syscall"
)

// Root is the module's directory.
func Root() string { return root() }

var root = sync.OnceValue(func() string {
	out, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}").Output()
	if err != nil {
		panic(fmt.Sprintf("the tests must run inside the module, with %s on PATH: %v", runtime.Version(), err))
	}
	return string(out[:len(out)-1])
})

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

// Helper builds a program of the tests' own, which is in that folder of test/internal.
func Helper(folder string) (string, error) {
	return build(Root(), "./test/internal/"+folder, filepath.Base(folder))
}

// builds holds a func() (string, error) for each program's path. Even a build with nothing to do takes a second.
var builds sync.Map

func build(module, pkg, name string, flags ...string) (string, error) {
	path := filepath.Join(Root(), "bin", "test", name)
	once, _ := builds.LoadOrStore(path, sync.OnceValues(func() (string, error) {
		unlock, err := Lock(path)
		if err != nil {
			return "", err
		}
		defer unlock()
		// Debug information doubles the time to link, and stack traces do not need it.
		cmd := exec.Command("go", slices.Concat([]string{"build", "-ldflags=-w", "-o", path}, flags, []string{pkg})...)
		cmd.Dir, cmd.Env = module, os.Environ()
		// Only the race detector needs cgo.
		if !slices.Contains(flags, "-race") {
			cmd.Env = append(cmd.Env, "CGO_ENABLED=0")
		}
		if out, err := cmd.CombinedOutput(); err != nil {
			return "", fmt.Errorf("building %s: %w\n%s", pkg, err, out)
		}
		return path, nil
	}))
	return once.(func() (string, error))()
}

// Lock keeps suites that run at the same time from each building what is at that path.
func Lock(path string) (unlock func(), err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	file, err := os.Create(path + ".lock")
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return func() { _ = file.Close() }, nil
}
