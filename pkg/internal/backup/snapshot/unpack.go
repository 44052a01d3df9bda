package snapshot

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"filippo.io/age"
	"filippo.io/age/armor"
	"github.com/klauspost/compress/zstd"
	"github.com/mholt/archives"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/dbfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

const (
	ageMagic = "age-encryption.org/"

	// maxLayers counts each compression, encryption and archive around a snapshot.
	maxLayers = 8
	// maxWindow is what the zstd program accepts by default. It bounds the memory that a damaged header can ask for.
	maxWindow = 128 << 20
	// maxOtherBytes is how much a file may expand by, beyond its snapshot. A whole data directory fits.
	maxOtherBytes = api.GiB
	// maxSlack is how much longer than its database a file may be. bbolt grows a file by 16 MiB at a time.
	maxSlack = 64 * api.MiB
)

// unpacker finds the one snapshot in a stream, in a single pass. It goes by content, since a file may have been renamed.
type unpacker struct {
	identities []age.Identity
	// take is given the snapshot, and the size that its database declares.
	take func(snapshot io.Reader, declared int64) error
	// newSpool makes room for an archive that cannot be read as a stream.
	newSpool func() (*spool, error)
	// drain reads each compressed layer to its end, so that its checksum is verified.
	drain bool
	// allowance is how many more bytes than the stored size the layers at one depth may expand to.
	allowance api.Size

	read    [maxLayers + 1]api.Size
	entries int
	// candidates names each snapshot, and each entry that cannot be opened and so may be one.
	candidates []string
	// exceeded is the limit that was reached. It is kept here since a decoder may hide its reader's error.
	exceeded error
}

// unpack returns the snapshot's name within its archives, if it is in one.
func (u *unpacker) unpack(ctx context.Context, stored io.Reader) (entry string, err error) {
	err = u.layer(ctx, "", stored, 0)
	switch {
	case len(u.candidates) > 1:
		return "", fail.Invalid.Errorf("it holds several files that may be snapshots (%s); unpack it, and name the one to use", listEntries(u.candidates))
	case u.exceeded != nil || err != nil:
		return "", cmp.Or(u.exceeded, err)
	}
	return u.candidates[0], nil
}

func (u *unpacker) exceed(limit string) error {
	u.exceeded = cmp.Or(u.exceeded, fail.Invalid.Errorf("it %s, which is the limit on unpacking; if you trust it, unpack it yourself and name the snapshot", limit))
	return u.exceeded
}

// layer peels one layer off r. It returns errNotSnapshot if there is no candidate within.
func (u *unpacker) layer(ctx context.Context, name string, r io.Reader, depth int) error {
	if depth > maxLayers {
		return u.exceed(fmt.Sprintf("has more than %d layers", maxLayers))
	}
	content := bufio.NewReaderSize(u.counted(ctx, r, depth), dbfile.HeadLen)
	head, err := content.Peek(dbfile.HeadLen)
	switch {
	case dbfile.IsDatabase(head) && (err == nil || err == io.EOF): //nolint:errorlint // A wrapped EOF is a failure, not an end.
		return u.snapshot(name, head, content)
	case err != nil && err != io.EOF: //nolint:errorlint // As above.
		return err
	case bytes.HasPrefix(head, []byte(armor.Header)):
		return u.layer(ctx, name, armor.NewReader(content), depth+1)
	case bytes.HasPrefix(head, []byte(ageMagic)):
		decrypted, err := Decrypt(content, u.identities)
		if err != nil {
			return err
		}
		return u.layer(ctx, name, decrypted, depth+1)
	}
	// Pass only the head to Identify, because its trial decoders do not observe our limits.
	format, _, err := archives.Identify(ctx, "", bytes.NewReader(head))
	if err != nil {
		return dbfile.ErrNotSnapshot
	}
	if both, ok := format.(archives.CompressedArchive); ok {
		format = both.Compression
	}
	// The library's other formats are left out: some decoders take any amount of memory, and some match plain text.
	switch format := format.(type) {
	case archives.Zstd:
		format.DecoderOptions = []zstd.DOption{zstd.WithDecoderMaxWindow(maxWindow), zstd.WithDecoderConcurrency(1)}
		return u.decompress(ctx, name, format, content, depth)
	case archives.Gz, archives.Bz2, archives.Xz:
		return u.decompress(ctx, name, format.(archives.Decompressor), content, depth)
	case archives.Tar:
		return u.extract(ctx, name, format, content, depth)
	case archives.Zip:
		return u.extractZip(ctx, name, content, depth)
	}
	return dbfile.ErrNotSnapshot
}

func (u *unpacker) decompress(ctx context.Context, name string, format archives.Decompressor, r io.Reader, depth int) error {
	decompressed, err := format.OpenReader(r)
	if err != nil {
		return unreadable(err)
	}
	defer decompressed.Close()
	if err = u.layer(ctx, name, decompressed, depth+1); err == nil && u.drain {
		_, err = io.Copy(io.Discard, u.counted(ctx, decompressed, depth+1))
	}
	return err
}

// snapshot reads the first candidate. For any others it records only the name.
func (u *unpacker) snapshot(name string, head []byte, content io.Reader) error {
	if u.candidates = append(u.candidates, name); len(u.candidates) > 1 {
		return nil
	}
	size, err := dbfile.DeclaredSize(head)
	if err != nil {
		return err
	}
	u.allowance += api.Size(size) + maxSlack
	rest := &io.LimitedReader{R: content, N: size + int64(maxSlack)}
	if err = u.take(rest, size); rest.N == 0 {
		return u.exceed(fmt.Sprintf("goes on for %s past the end of its database", maxSlack))
	}
	return err
}

type readerFunc func([]byte) (int, error)

func (r readerFunc) Read(p []byte) (int, error) { return r(p) }

// counted limits r to the allowance, and marks its read errors so that they can be told from write errors.
func (u *unpacker) counted(ctx context.Context, r io.Reader, depth int) io.Reader {
	return readerFunc(func(p []byte) (int, error) {
		if err := cmp.Or(context.Cause(ctx), u.exceeded); err != nil {
			return 0, err
		}
		n, err := r.Read(p)
		if u.read[depth] += api.Size(n); u.read[depth] > u.read[0]+u.allowance {
			return 0, u.exceed(fmt.Sprintf("expands to more than %s beside a snapshot", maxOtherBytes))
		}
		if err != nil && err != io.EOF { //nolint:errorlint // A wrapped EOF is a failure, not an end.
			err = unreadable(err)
		}
		return n, err
	})
}

type unreadableError struct{ cause error }

func (e unreadableError) Error() string {
	if errors.Is(e.cause, zstd.ErrWindowSizeExceeded) {
		return fmt.Sprintf("it is damaged, or needs a zstd window above the limit of %s; unpack it yourself, or use another snapshot", api.Size(maxWindow))
	}
	return fmt.Sprintf("it is damaged, or reading it was cut short (%v); try again, or use another snapshot", e.cause)
}

// unreadable wraps err in an unreadableError only once, however many layers it passes through.
func unreadable(err error) error {
	if inner, ok := errors.AsType[unreadableError](err); ok {
		return inner
	}
	return unreadableError{err}
}
