package backup

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"testing"

	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/goleak"

	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/backuptest"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/catalog"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/dbfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/snapshot"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func TestMain(m *testing.M) {
	wal.SegmentSizeBytes = 1 << 20
	goleak.VerifyTestMain(m)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func sourceOf(e backuptest.Etcd) Source {
	return FromMember(e.Address.Addr(), e.Address.Port(), e.Credentials)
}

// streamed reads a snapshot from the member's client port.
func streamed(t *testing.T, e backuptest.Etcd) []byte {
	t.Helper()
	stream, err := sourceOf(e)(t.Context())
	must(t, err)
	defer stream.Close()
	data, err := io.ReadAll(stream)
	must(t, err)
	if int64(len(data)) != stream.Size {
		t.Fatalf("the source announced %d bytes, and gave %d", stream.Size, len(data))
	}
	return data
}

// replaying streams data, and then the rest.
func replaying(data []byte, rest ...io.Reader) Source {
	return func(context.Context) (Stream, error) {
		return Stream{ReadCloser: io.NopCloser(io.MultiReader(append([]io.Reader{bytes.NewReader(data)}, rest...)...)), Size: int64(len(data)), Label: Label{Origin: state.Origin{Lineage: 1, ID: 1}}}, nil
	}
}

func verifyAt(t *testing.T, from string, identityFiles ...string) (dbfile.Contents, error) {
	s, err := snapshot.Open(t.Context(), from, snapshot.OpenOptions{IdentityFiles: identityFiles})
	if err != nil {
		return dbfile.Contents{}, err
	}
	return s.Contents, s.Close()
}

// fetchTo writes what Open gives to a file.
func fetchTo(ctx context.Context, from string, identityFiles []string, to string, progress func(done, total int64)) (dbfile.Contents, error) {
	s, err := snapshot.Open(ctx, from, snapshot.OpenOptions{IdentityFiles: identityFiles, Progress: progress})
	if err != nil {
		return dbfile.Contents{}, err
	}
	data, err := io.ReadAll(s.Reader())
	return s.Contents, errors.Join(err, os.WriteFile(to, data, 0o600), s.Close())
}

func shelfOf(store, cluster string) Shelf {
	return Shelf{Store: store, Origin: state.Origin{Cluster: cluster}}
}

// saveTo saves a snapshot of prod, as a command does.
func saveTo(ctx context.Context, store string, source Source, opts Options) (Saved, error) {
	opts.Shelf, opts.Reason = shelfOf(store, "prod"), catalog.Manual
	return Save(ctx, source, opts)
}

func keeping(keep int, opts Options) Options {
	opts.Reason, opts.Policy = catalog.Manual, catalog.Policy{For: catalog.Manual, Keep: keep}
	return opts
}

func browsed(t *testing.T, shelf Shelf) Library {
	t.Helper()
	library, err := OpenLibrary(shelf)
	must(t, err)
	t.Cleanup(library.Close)
	library, err = library.Browse(t.Context(), shelf.Origin)
	must(t, err)
	return library
}

func listed(t *testing.T, store, cluster string) []catalog.Snapshot {
	t.Helper()
	return browsed(t, shelfOf(store, cluster)).Snapshots
}

func asJSON(t *testing.T, value any) string {
	text, err := json.Marshal(value)
	must(t, err)
	return string(text)
}
