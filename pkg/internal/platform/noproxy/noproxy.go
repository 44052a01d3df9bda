// Package noproxy strips the proxy settings from the environment of child processes.
package noproxy

import (
	"os"
	"slices"
	"strings"
)

// Environ is os.Environ without the *_PROXY variables, in upper or lower case.
func Environ() []string {
	return slices.DeleteFunc(os.Environ(), func(v string) bool {
		name, _, _ := strings.Cut(v, "=")
		return strings.HasSuffix(strings.ToLower(name), "_proxy")
	})
}
