// Package self is about the running program: whether it is etcdpivot's own binary, and what its children inherit.
package self

import (
	"debug/buildinfo"
	"os"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

const mainPackage = "github.com/etcdpivot/etcdpivot/cmd/etcdpivot"

// IsEtcdpivot reports whether the running program is etcdpivot itself.
func IsEtcdpivot() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && info.Path == mainPackage
}

// Binary returns the path of the running program, if that is etcdpivot.
func Binary() (string, error) {
	if !IsEtcdpivot() {
		return "", fail.Invalid.Errorf("the running program is not etcdpivot, and cannot stand in for it; name etcdpivot's binary with --binary")
	}
	return os.Executable()
}

// Check refuses a file that is not a build of etcdpivot, of whatever version or architecture.
func Check(path string) error {
	const advice = "give --binary the etcdpivot program"
	info, err := buildinfo.ReadFile(path)
	switch {
	case err != nil:
		return fail.Invalid.Errorf("%s is not etcdpivot (%w); %s", path, err, advice)
	case info.Path != mainPackage:
		return fail.Invalid.Errorf("%s is not etcdpivot but %s; %s", path, info.Path, advice)
	}
	return nil
}

// EnvironWithoutProxy is os.Environ without the *_PROXY variables, in upper or lower case.
func EnvironWithoutProxy() []string {
	return slices.DeleteFunc(os.Environ(), func(v string) bool {
		name, _, _ := strings.Cut(v, "=")
		return strings.HasSuffix(strings.ToLower(name), "_proxy")
	})
}
