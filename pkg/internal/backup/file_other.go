//go:build !linux

package backup

import "os"

// The hints to the page cache are Linux's. Elsewhere a read-back may come from memory.
func dropCache(*os.File) {}

func awaitWriteback(*os.File, func()) error { return nil }
