// Package version holds the version that a build stamps into the binary.
package version

// Version is set with -ldflags -X. It must be a valid image tag.
var Version = "0.1.0-dev"
