package bundle

import "os"

// Is reports whether path leads to this directory, by whatever links or mounts.
func (d Dir) Is(path string) bool {
	a, aErr := os.Stat(string(d))
	b, bErr := os.Stat(path)
	return aErr == nil && bErr == nil && os.SameFile(a, b)
}
