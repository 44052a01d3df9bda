package snapshot

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"slices"
	"testing"
	"testing/iotest"

	"filippo.io/age"
	"filippo.io/age/armor"
	"github.com/klauspost/compress/zstd"
	"github.com/mholt/archives"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/backuptest"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/dbfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

// packer wraps content in one layer.
type packer struct{ testing.TB }

func (p packer) through(content []byte, open func(io.Writer) (io.WriteCloser, error)) []byte {
	var out bytes.Buffer
	w, err := open(&out)
	must(p, err)
	_, err = w.Write(content)
	must(p, errors.Join(err, w.Close()))
	return out.Bytes()
}

func (p packer) gzip(content []byte) []byte { return p.through(content, archives.Gz{}.OpenWriter) }
func (p packer) zstd(content []byte) []byte { return p.through(content, archives.Zstd{}.OpenWriter) }

func (p packer) age(content []byte, recipient string) []byte {
	recipients, err := api.ParseRecipients([]string{recipient})
	must(p, err)
	return p.through(content, func(w io.Writer) (io.WriteCloser, error) { return age.Encrypt(w, recipients...) })
}

// tar and zip name their entries dir/0, dir/1 and so on.
func (p packer) tar(entries ...[]byte) []byte {
	var out bytes.Buffer
	archive := tar.NewWriter(&out)
	must(p, archive.WriteHeader(&tar.Header{Name: "latest", Typeflag: tar.TypeSymlink, Linkname: "dir/0"}))
	for i, content := range entries {
		must(p, archive.WriteHeader(&tar.Header{Name: fmt.Sprint("dir/", i), Size: int64(len(content))}))
		_, err := archive.Write(content)
		must(p, err)
	}
	must(p, archive.Close())
	return out.Bytes()
}

func (p packer) zip(entries ...[]byte) []byte {
	var out bytes.Buffer
	archive := zip.NewWriter(&out)
	for i, content := range entries {
		w, err := archive.Create(fmt.Sprint("dir/", i))
		must(p, err)
		_, err = w.Write(content)
		must(p, err)
	}
	must(p, archive.Close())
	return out.Bytes()
}

// piped opens a stream, and returns the snapshot that came of it.
func piped(t testing.TB, stored io.Reader, opts OpenOptions) (dbfile.Contents, []byte, error) {
	opts.Stdin = stored
	s, err := Open(t.Context(), Stdin, opts)
	if err != nil {
		return dbfile.Contents{}, nil, err
	}
	data, err := io.ReadAll(s.Reader())
	return s.Contents, data, errors.Join(err, s.Close())
}

func TestEveryPackingGivesWhatThePlainFileGives(t *testing.T) {
	p, snapshot, notes := packer{t}, backuptest.StartEtcd(t, 20).Snapshot(t), []byte("x^ begins like zlib")
	recipient, identity := backuptest.NewKey(t)
	want, err := verifyAt(t, backuptest.WriteFile(t, "plain", snapshot))
	must(t, err)
	for name, stored := range map[string][]byte{
		"plain":          snapshot,
		"gz":             p.gzip(snapshot),
		"gz in two":      slices.Concat(p.gzip(snapshot[:100]), p.gzip(snapshot[100:])),
		"bz2":            p.through(snapshot, archives.Bz2{}.OpenWriter),
		"xz":             p.through(snapshot, archives.Xz{}.OpenWriter),
		"zip":            p.zip(notes, snapshot, nil),
		"tar":            p.tar(p.gzip(notes), snapshot, p.zip(notes)),
		"tar.zst":        p.zstd(p.tar(snapshot)),
		"padded tar.gz":  append(p.gzip(p.tar(snapshot)), make([]byte, 512)...),
		"zip.gz":         p.gzip(p.zip(snapshot)),
		"zip.age":        p.age(p.zip(snapshot), recipient),
		"zst.age in zip": p.zip(p.age(p.zstd(snapshot), recipient)),
		"armored":        p.through(p.age(snapshot, recipient), func(w io.Writer) (io.WriteCloser, error) { return armor.NewWriter(w), nil }),
	} {
		got, data, err := piped(t, bytes.NewReader(stored), OpenOptions{IdentityFiles: []string{identity}})
		if err != nil || got != want || !bytes.Equal(data, snapshot) {
			t.Errorf("%s: got %+v, %v; want %+v", name, got, err, want)
		}
	}
}

func TestAnArchiveMustHoldExactlyOneCandidate(t *testing.T) {
	p, snapshot := packer{t}, backuptest.Fixture(t, "3.6.5")
	recipient, _ := backuptest.NewKey(t)
	for says, stored := range map[string][]byte{
		`("dir/0", "dir/2/dir/0")`: p.tar(snapshot, nil, p.zip(snapshot)),
		`("dir/0", "dir/1")`:       p.zip(snapshot[:len(snapshot)/2], snapshot),
		`("dir/1", "dir/2")`:       p.zip(nil, snapshot, p.age(snapshot, recipient)),
		"it is encrypted":          p.zip(p.age(snapshot, recipient)),
	} {
		_, _, err := piped(t, bytes.NewReader(stored), OpenOptions{})
		if backuptest.FailsWith(t, err, says); !fail.Invalid.Is(err) {
			t.Errorf("%v is not a usage error", err)
		}
	}
	_, _, err := piped(t, bytes.NewReader(p.tar([]byte("notes"))), OpenOptions{})
	backuptest.FailsWith(t, err, "not an etcd snapshot")
}

// endless is a zstd stream that gives head, and then zeros for ever.
func (p packer) endless(head []byte) io.Reader {
	zeros := p.zstd(make([]byte, 4*api.MiB))
	rest := bytes.NewReader(p.zstd(head))
	return readerFunc(func(buf []byte) (int, error) {
		if rest.Len() == 0 {
			rest.Reset(zeros)
		}
		return rest.Read(buf)
	})
}

// declaring returns a database whose meta pages claim that many pages.
func declaring(t *testing.T, pages uint64) []byte {
	database, _ := backuptest.SampleDatabase(t)
	for page := range 2 {
		// These offsets are bbolt's.
		const pageHeaderLen, metaPages, metaChecksum = 16, 40, 56
		meta, sum := database[page*backuptest.SamplePage+pageHeaderLen:], fnv.New64a()
		binary.NativeEndian.PutUint64(meta[metaPages:], pages)
		_, _ = sum.Write(meta[:metaChecksum])
		binary.NativeEndian.PutUint64(meta[metaChecksum:], sum.Sum64())
	}
	return database
}

func TestUnpackingIsBounded(t *testing.T) {
	p, snapshot := packer{t}, backuptest.Fixture(t, "3.6.5")
	deep := snapshot
	for range maxLayers + 1 {
		deep = p.gzip(deep)
	}
	var hugeEntry, longNames bytes.Buffer
	must(t, tar.NewWriter(&hugeEntry).WriteHeader(&tar.Header{Name: "zeros", Size: 1 << 50}))
	index := zip.NewWriter(&longNames)
	for range 300 {
		_, err := index.CreateHeader(&zip.FileHeader{Comment: string(make([]byte, 60_000))})
		must(t, err)
	}
	must(t, index.Close())
	wide := p.through(make([]byte, api.MiB), archives.Zstd{EncoderOptions: []zstd.EOption{zstd.WithSingleSegment(false)}}.OpenWriter)
	// The sixth byte of a frame gives its window, here 256 MiB.
	wide[5] = (28 - 10) << 3
	for says, stored := range map[string]io.Reader{
		"not an etcd snapshot":         p.endless([]byte{0}),
		"past the end of its database": p.endless(snapshot),
		"set TMPDIR":                   p.endless(declaring(t, 1<<38)),
		"expands to more than":         p.endless(hugeEntry.Bytes()),
		"more than 8 layers":           bytes.NewReader(deep),
		"more than 10000 entries":      bytes.NewReader(p.tar(make([][]byte, maxEntries)...)),
		"an index of more than":        &longNames,
		"zstd window":                  bytes.NewReader(wide),
	} {
		_, _, err := piped(t, stored, OpenOptions{SkipHashCheck: true})
		backuptest.FailsWith(t, err, says)
	}
}

func TestUnpackingLeavesANeighbourItsRoom(t *testing.T) {
	free, err := datadir.Free(t.TempDir())
	must(t, err)
	_, _, err = piped(t, bytes.NewReader(backuptest.Fixture(t, "3.6.5")), OpenOptions{Neighbours: []datadir.Dir{backuptest.NeighbourWith(t, free)}})
	backuptest.FailsWith(t, err, "to grow and defragment", "TMPDIR")
}

func TestAPipeThatBreaksOrFallsSilentEndsTheRead(t *testing.T) {
	snapshot := backuptest.Fixture(t, "3.6.5")
	_, _, err := piped(t, io.MultiReader(bytes.NewReader(snapshot), iotest.ErrReader(errors.New("cable pulled"))), OpenOptions{SkipHashCheck: true})
	backuptest.FailsWith(t, err, "standard input", "cable pulled")

	ctx, interrupt := context.WithCancelCause(t.Context())
	_, err = Open(ctx, Stdin, OpenOptions{Stdin: readerFunc(func([]byte) (int, error) {
		interrupt(errors.New("enough"))
		<-t.Context().Done()
		return 0, io.EOF
	})})
	backuptest.FailsWith(t, err, "enough")
}

// Whatever the archive reader is given, what it accepts has passed its hash check, and is within the limits.
func FuzzUnpack(f *testing.F) {
	p := packer{f}
	database, _ := backuptest.SampleDatabase(f)
	database = database[:2*backuptest.SamplePage]
	sum := sha256.Sum256(database)
	snapshot := append(database, sum[:]...)
	for _, seed := range [][]byte{snapshot, p.zstd(snapshot), p.gzip(p.tar(nil, snapshot)), p.zip(p.gzip(snapshot)), p.tar(p.zip(snapshot), snapshot)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, stored []byte) {
		var out bytes.Buffer
		u := unpacker{allowance: api.MiB, newSpool: func() (*spool, error) { return newSpool(OpenOptions{}) }}
		u.take = func(r io.Reader, _ int64) error {
			_, err := dbfile.CopyVerified(t.Context(), &out, r)
			return err
		}
		if _, err := u.unpack(t.Context(), bytes.NewReader(stored)); err != nil {
			return
		}
		if end := out.Len() - sha256.Size; end < 0 || sha256.Sum256(out.Bytes()[:end]) != [sha256.Size]byte(out.Bytes()[end:]) {
			t.Error("a missing or damaged snapshot was accepted")
		}
		if len(u.candidates) != 1 || u.entries > maxEntries || slices.Max(u.read[:]) > api.Size(len(stored))+u.allowance {
			t.Errorf("it accepted %q among %d entries, after reading %v", u.candidates, u.entries, u.read)
		}
	})
}
