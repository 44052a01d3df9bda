package atomicfile

import (
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// Track notes what these files and trees hold. The function that it returns reports whether any content or mode has changed since.
func Track(paths ...string) (changed func() bool) {
	before := digest(paths)
	return func() bool { return digest(paths) != before }
}

func digest(paths []string) string {
	sum := sha256.New()
	for _, root := range paths {
		if resolved, err := filepath.EvalSymlinks(root); err == nil {
			root = resolved
		}
		// What cannot be read counts as missing, and the command that writes there says why.
		_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, _ error) error {
			if entry == nil || !entry.Type().IsRegular() {
				return nil
			}
			if file, err := os.Open(path); err == nil {
				defer file.Close()
				if info, err := file.Stat(); err == nil {
					fmt.Fprintf(sum, "%q %s %d ", path, info.Mode(), info.Size())
				}
				_, _ = io.Copy(sum, file)
			}
			return nil
		})
	}
	return string(sum.Sum(nil))
}
