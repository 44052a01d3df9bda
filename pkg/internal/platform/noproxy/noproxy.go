// Package noproxy keeps the proxy settings of this process from its children.
package noproxy

import (
	"os"
	"slices"
	"strings"
)

// Environ is os.Environ without HTTPS_PROXY and its kin, in either case.
func Environ() []string {
	return slices.DeleteFunc(os.Environ(), func(v string) bool {
		name, _, _ := strings.Cut(v, "=")
		return strings.HasSuffix(strings.ToLower(name), "_proxy")
	})
}
