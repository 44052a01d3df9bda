package machines

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// SandboxImage only waits. Every containerd has it, and guest/containerd.toml names it.
const SandboxImage = "localhost/pause:machine"

// Archive is the path at which every machine of the site sees an image's archive.
type Archive string

// Pause is a program that only waits, whatever its arguments.
func (s *Site) Pause() string { return s.pause }

// Image packs a program, with the libraries that it needs, as the entry point /usr/local/bin/COMMAND.
// Each of env is a NAME=VALUE that it runs with.
func (s *Site) Image(image, program, command string, env ...string) Archive {
	s.t.Helper()
	tag, err := name.NewTag(image, name.WithDefaultRegistry(""))
	s.must(err)
	entrypoint := "/usr/local/bin/" + command
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	s.must(addFile(archive, entrypoint, program))
	for _, library := range libraries(program) {
		s.must(addFile(archive, library, library))
	}
	s.must(archive.Close())

	img, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Entrypoint: []string{entrypoint}, Env: append([]string{"PATH=/usr/local/bin"}, env...)},
	})
	s.must(err)
	img, err = mutate.AppendLayers(img, static.NewLayer(layer.Bytes(), types.DockerUncompressedLayer))
	s.must(err)
	file, err := os.CreateTemp(s.path("images"), "*.tar")
	s.must(err)
	s.must(errors.Join(tarball.Write(tag, img, file), file.Close()))
	return Archive("/run/site/images/" + filepath.Base(file.Name()))
}

// Import loads images into the machine's containerd, where the kubelet finds them.
func (m *Machine) Import(archives ...Archive) {
	m.site.t.Helper()
	for _, archive := range archives {
		m.Run("ctr", "-n", "k8s.io", "images", "import", string(archive))
	}
}

func addFile(archive *tar.Writer, path, source string) error {
	data, err := os.ReadFile(source)
	if err != nil {
		return err
	}
	if err := archive.WriteHeader(&tar.Header{Name: strings.TrimPrefix(path, "/"), Mode: 0o755, Size: int64(len(data))}); err != nil {
		return err
	}
	_, err = archive.Write(data)
	return err
}

var libraryPattern = regexp.MustCompile(`(/\S+) \(0x`)

// libraries lists what a program needs beside itself, which is nothing for a static one.
func libraries(program string) []string {
	// ldd fails on a static program.
	out, _ := exec.Command("ldd", program).Output()
	paths := interpreter(program)
	for _, match := range libraryPattern.FindAllStringSubmatch(string(out), -1) {
		paths = append(paths, match[1])
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// interpreter finds the loader of a position-independent program, which ldd leaves out if no library is used.
func interpreter(program string) []string {
	parsed, err := elf.Open(program)
	if err != nil {
		return nil
	}
	defer parsed.Close()
	for _, p := range parsed.Progs {
		if p.Type == elf.PT_INTERP {
			path, _ := io.ReadAll(p.Open())
			return []string{strings.TrimRight(string(path), "\x00")}
		}
	}
	return nil
}
