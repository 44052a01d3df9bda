package install

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/render"
)

// Active lists the manifests, units and links to units under root that run this bundle. Links come before what they point to.
func Active(b *bundle.Bundle, root string) (files []string, err error) {
	target, err := fileSystemAt(root)
	if err != nil {
		return nil, err
	}
	for _, file := range slices.Backward(claimedFiles(b.Config())) {
		dir, dirErr := target.locate(filepath.Dir(file))
		located, fileErr := target.locate(file)
		content, _ := os.ReadFile(located)
		runs, runsErr := target.locate(render.AssetsOf(file, content))
		if err := cmp.Or(dirErr, fileErr, runsErr); err != nil {
			return nil, err
		}
		if path := filepath.Join(dir, filepath.Base(file)); render.AssetsOf(file, content) != "" && b.Is(runs) && !slices.Contains(files, path) {
			files = append(files, path)
		}
	}
	return files, nil
}
