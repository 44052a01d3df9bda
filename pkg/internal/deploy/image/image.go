// Package image packs a static binary as a container image, with no container engine.
package image

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"encoding/json"
	"errors"
	"io"
	"os"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

const entrypoint = "usr/local/bin/etcdpivot"

var architectures = map[elf.Machine]string{elf.EM_X86_64: "amd64", elf.EM_AARCH64: "arm64", elf.EM_PPC64: "ppc64le", elf.EM_S390: "s390x"}

// Write writes an OCI archive that "docker load" reads too. The same binary gives the same bytes.
func Write(w io.Writer, binary, name string) error {
	program, err := os.ReadFile(binary)
	if err != nil {
		return err
	}
	architecture, err := checkStatic(program)
	if err != nil {
		return err
	}
	var layer bytes.Buffer
	if err := writeTar(&layer, []file{{entrypoint, 0o755, program}}); err != nil {
		return err
	}
	img, err := mutate.ConfigFile(mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON), &v1.ConfigFile{
		OS: "linux", Architecture: architecture, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Entrypoint: []string{"/" + entrypoint}, Env: []string{"PATH=/usr/local/bin"}},
	})
	if err == nil {
		img, err = mutate.AppendLayers(img, static.NewLayer(layer.Bytes(), types.OCIUncompressedLayer))
	}
	if err != nil {
		return err
	}
	files, err := layout(img, name, layer.Bytes())
	if err != nil {
		return err
	}
	return writeTar(w, files)
}

// checkStatic refuses a binary that needs a C library, since the image holds nothing else. It returns the architecture.
func checkStatic(program []byte) (string, error) {
	parsed, err := elf.NewFile(bytes.NewReader(program))
	if err != nil || slices.ContainsFunc(parsed.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return "", fail.Invalid.Errorf("this binary is not a static Linux one, and could not run in an empty image; build it with \"make build\" or CGO_ENABLED=0, or name one with --binary")
	}
	architecture, known := architectures[parsed.Machine]
	if !known {
		return "", fail.Invalid.Errorf("this binary is for %s, which etcd does not run on; name one for amd64, arm64, ppc64le or s390x with --binary", parsed.Machine)
	}
	return architecture, nil
}

func layout(img v1.Image, name string, layer []byte) ([]file, error) {
	descriptor, descriptorErr := partial.Descriptor(img)
	manifest, manifestErr := img.Manifest()
	rawManifest, rawErr := img.RawManifest()
	config, configErr := img.RawConfigFile()
	if err := errors.Join(descriptorErr, manifestErr, rawErr, configErr); err != nil {
		return nil, err
	}
	blob := func(d v1.Descriptor) string { return "blobs/" + d.Digest.Algorithm + "/" + d.Digest.Hex }
	descriptor.ArtifactType = ""
	descriptor.Annotations = map[string]string{"io.containerd.image.name": name, "org.opencontainers.image.ref.name": name}
	index, indexErr := json.Marshal(v1.IndexManifest{SchemaVersion: 2, MediaType: types.OCIImageIndex, Manifests: []v1.Descriptor{*descriptor}})
	docker, dockerErr := json.Marshal(tarball.Manifest{{Config: blob(manifest.Config), RepoTags: []string{name}, Layers: []string{blob(manifest.Layers[0])}}})
	return []file{
		{"oci-layout", 0o644, []byte(`{"imageLayoutVersion":"1.0.0"}`)},
		{"index.json", 0o644, index},
		{"manifest.json", 0o644, docker},
		{blob(*descriptor), 0o644, rawManifest},
		{blob(manifest.Config), 0o644, config},
		{blob(manifest.Layers[0]), 0o644, layer},
	}, errors.Join(indexErr, dockerErr)
}

type file struct {
	name string
	mode int64
	data []byte
}

func writeTar(w io.Writer, files []file) error {
	archive := tar.NewWriter(w)
	for _, f := range files {
		if err := archive.WriteHeader(&tar.Header{Name: f.name, Mode: f.mode, Size: int64(len(f.data))}); err != nil {
			return err
		}
		if _, err := archive.Write(f.data); err != nil {
			return err
		}
	}
	return archive.Close()
}
