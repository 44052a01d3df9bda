package programs

import (
	"fmt"
	"os"
	"path/filepath"
)

// Pages lists the pages of the manual in the source tree at root. The previous release's manual has no folders.
func Pages(root string) []string {
	top, _ := filepath.Glob(filepath.Join(root, "docs", "*.md"))
	sorted, _ := filepath.Glob(filepath.Join(root, "docs", "*", "*.md"))
	return append(top, sorted...)
}

// Page reads the page of that name, such as "kubeadm.md", from whichever folder holds it.
func Page(root, name string) ([]byte, error) {
	for _, path := range Pages(root) {
		if filepath.Base(path) == name {
			return os.ReadFile(path)
		}
	}
	return nil, fmt.Errorf("the manual in %s has no page %s", root, name)
}
