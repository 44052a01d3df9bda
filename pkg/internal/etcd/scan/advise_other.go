//go:build !linux

package scan

import "os"

// Members run on Linux.
func willNeed(*os.File, int64, int64) {}
