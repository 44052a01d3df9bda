// Package version holds the version that a build stamps into the binary.
package version

import (
	"runtime/debug"
	"strings"
)

const module = "github.com/etcdpivot/etcdpivot"

// Version is set with -ldflags -X. It must be a valid image tag.
var Version = "0.2.0-dev"

// "go install" stamps nothing, so its builds of all releases would share one image tag. Only such a build has a checksum of its own module.
func init() {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Path == module && info.Main.Sum != "" && strings.HasSuffix(Version, "-dev") {
		Version = strings.TrimPrefix(info.Main.Version, "v")
	}
}
