package image

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

const imageName = "localhost/etcdpivot:1.2.3"

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// program is an executable with one segment. The test's own binary is static or not as it was built.
func program(t *testing.T, segment elf.ProgType) []byte {
	header := elf.Header64{Type: uint16(elf.ET_EXEC), Machine: uint16(elf.EM_X86_64), Version: 1, Phoff: 64, Ehsize: 64, Phentsize: 56, Phnum: 1}
	copy(header.Ident[:], elf.ELFMAG+"\x02\x01\x01")
	data := must(binary.Append(nil, binary.LittleEndian, header))(t)
	return must(binary.Append(data, binary.LittleEndian, elf.Prog64{Type: uint32(segment)}))(t)
}

func pack(t *testing.T, content []byte, mode os.FileMode, modified time.Time) ([]byte, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "program")
	if err := errors.Join(os.WriteFile(path, content, mode), os.Chtimes(path, modified, modified)); err != nil {
		t.Fatal(err)
	}
	var archive bytes.Buffer
	err := Write(&archive, path, imageName)
	return archive.Bytes(), err
}

func unpack(t *testing.T, archive io.Reader) (dir string) {
	t.Helper()
	dir = t.TempDir()
	for r := tar.NewReader(archive); ; {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			return dir
		}
		path := filepath.Join(dir, must(header, err)(t).Name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, must(io.ReadAll(r))(t), header.FileInfo().Mode())); err != nil {
			t.Fatal(err)
		}
	}
}

func dockerImage(t *testing.T, archive []byte) (v1.Image, tarball.Manifest) {
	t.Helper()
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive)), nil }
	return must(tarball.Image(open, nil))(t), must(tarball.LoadManifest(open))(t)
}

func checkEntrypoint(t *testing.T, config *v1.ConfigFile, files io.Reader, want []byte) {
	t.Helper()
	path := filepath.Join(unpack(t, files), config.Config.Entrypoint[0])
	if !bytes.Equal(must(os.ReadFile(path))(t), want) || must(os.Stat(path))(t).Mode()&0o100 == 0 {
		t.Error("the entry point is not the program, or cannot be run")
	}
}

func TestItIsAnOCILayout(t *testing.T) {
	static := program(t, elf.PT_LOAD)
	dir := unpack(t, bytes.NewReader(must(pack(t, static, 0o600, time.Now()))(t)))
	blob := func(d v1.Descriptor) io.Reader {
		data := must(os.ReadFile(filepath.Join(dir, "blobs", d.Digest.Algorithm, d.Digest.Hex)))(t)
		if digest, size, err := v1.SHA256(bytes.NewReader(data)); err != nil || digest != d.Digest || size != d.Size {
			t.Errorf("%+v describes %d bytes of digest %s (%v)", d, size, digest, err)
		}
		return bytes.NewReader(data)
	}
	entry := must(v1.ParseIndexManifest(bytes.NewReader(must(os.ReadFile(filepath.Join(dir, "index.json")))(t))))(t).Manifests[0]
	if got := entry.Annotations["io.containerd.image.name"]; got != imageName {
		t.Errorf("it is named %q", got)
	}
	manifest := must(v1.ParseManifest(blob(entry)))(t)
	config, layer := must(v1.ParseConfigFile(blob(manifest.Config)))(t), manifest.Layers[0]
	if config.RootFS.DiffIDs[0] != layer.Digest {
		t.Errorf("the layer is %s, and the config says %s", layer.Digest, config.RootFS.DiffIDs)
	}
	checkEntrypoint(t, config, blob(layer), static)
}

func TestItIsADockerArchive(t *testing.T) {
	static := program(t, elf.PT_LOAD)
	img, manifest := dockerImage(t, must(pack(t, static, 0o600, time.Now()))(t))
	if got := manifest[0].RepoTags[0]; got != imageName {
		t.Errorf("it is named %q", got)
	}
	checkEntrypoint(t, must(img.ConfigFile())(t), mutate.Extract(img), static)
}

func TestTheSameProgramGivesTheSameBytes(t *testing.T) {
	static := program(t, elf.PT_LOAD)
	first := must(pack(t, static, 0o755, time.Now()))(t)
	if !bytes.Equal(first, must(pack(t, static, 0o700, time.Unix(1e9, 0)))(t)) {
		t.Error("the file's mode or time shows in the archive")
	}
	// Two runs in one second would not show a reading of the clock.
	if header := must(tar.NewReader(bytes.NewReader(first)).Next())(t); header.ModTime.Unix() != 0 {
		t.Errorf("%s is dated %s", header.Name, header.ModTime)
	}
	img, _ := dockerImage(t, first)
	if created := must(img.ConfigFile())(t).Created; !created.IsZero() {
		t.Errorf("the image is dated %s", created)
	}
}

func TestAProgramThatCouldNotRunIsRefused(t *testing.T) {
	for name, content := range map[string][]byte{"dynamic": program(t, elf.PT_INTERP), "script": []byte("#!/bin/sh\n"), "empty": nil} {
		if written, err := pack(t, content, 0o755, time.Now()); !fail.Invalid.Is(err) || len(written) > 0 {
			t.Errorf("%s: got %d bytes and %v", name, len(written), err)
		}
	}
}
