package cluster

import (
	"io"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/image"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/self"
)

// SavedImage is the result of SaveImage.
type SavedImage struct {
	Changed bool   `json:"changed"`
	Image   string `json:"image"`
}

// WriteImage writes the OCI archive of a binary, which is the running one if binary is empty.
func WriteImage(w io.Writer, binary string) (err error) {
	if binary == "" {
		if binary, err = self.Binary(); err != nil {
			return err
		}
	}
	return image.Write(w, binary, api.DefaultImage())
}

// SaveImage is WriteImage to a file, which is replaced only by a whole archive.
func SaveImage(path, binary string) (SavedImage, error) {
	changed := atomicfile.Track(path)
	if err := atomicfile.Stream(path, atomicfile.Public, func(w io.Writer) error { return WriteImage(w, binary) }); err != nil {
		return SavedImage{}, err
	}
	return SavedImage{changed(), api.DefaultImage()}, nil
}
