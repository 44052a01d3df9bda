//go:build !linux

package store

import (
	"os"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

// The hints to the page cache are Linux's. Elsewhere a read-back may come from memory.
func dropCache(*os.File) {}

func awaitWriteback(*os.File, func()) error { return nil }

// Nodes run Linux.
func NodeDiskSize(string) api.Size { return 0 }
