// Package backuptest has the members, snapshots and files that the tests of the backup packages share.
package backuptest

import (
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"crypto/sha256"
	goembed "embed"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"filippo.io/age"
	bolt "go.etcd.io/bbolt"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
)

// FailsWith requires an error that has all the words.
func FailsWith(t testing.TB, err error, words ...string) {
	t.Helper()
	if err == nil || slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(err.Error(), word) }) {
		t.Fatalf("want an error with %q, got %v", words, err)
	}
}

// Etcd is a real member behind mutual TLS.
type Etcd struct {
	*embed.Etcd
	Address     netip.AddrPort
	Credentials pki.Credentials
}

// StartEtcd returns a member that holds that many keys, each of 16 KiB that compress to about half.
func StartEtcd(t *testing.T, keys int) Etcd {
	t.Helper()
	dir, loopback := t.TempDir(), netip.MustParseAddr("127.0.0.1")
	files := func(name string) pki.Files {
		return pki.Files{Cert: filepath.Join(dir, name+".crt"), Key: filepath.Join(dir, name+".key")}
	}
	root, err := pki.NewRoot("prod")
	must(t, err)
	must(t, files("ca").Save(root))
	issuer, err := root.Issue(pki.Issuer("prod", "cp-1", 0), nil)
	must(t, err)
	_, err = files("host").Ensure(issuer, pki.Host("cp-1", loopback, pki.LeafLifetime))
	must(t, err)
	_, err = files("client").Ensure(root, pki.Client("backup", pki.LeafLifetime))
	must(t, err)

	cfg := embed.NewConfig()
	cfg.Dir, cfg.UnsafeNoFsync, cfg.TickMs, cfg.ElectionMs = filepath.Join(dir, "data"), true, 10, 100
	cfg.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	cfg.ListenPeerUrls, cfg.ListenClientUrls = []url.URL{{Scheme: "http", Host: "127.0.0.1:0"}}, []url.URL{{Scheme: "https", Host: "127.0.0.1:0"}}
	cfg.AdvertisePeerUrls, cfg.InitialCluster, cfg.EnableGRPCGateway = cfg.ListenPeerUrls, "default=http://127.0.0.1:0", false
	cfg.ClientTLSInfo = transport.TLSInfo{CertFile: files("host").Cert, KeyFile: files("host").Key, TrustedCAFile: files("ca").Cert, ClientCertAuth: true}
	e, err := embed.StartEtcd(cfg)
	must(t, err)
	t.Cleanup(e.Close)
	<-e.Server.ReadyNotify()
	for i := range keys {
		value := make([]byte, 16<<10)
		_, _ = rand.Read(value[:8<<10])
		_, err := e.Server.Put(t.Context(), &pb.PutRequest{Key: fmt.Appendf(nil, "/key/%d", i), Value: value})
		must(t, err)
	}
	port := e.Clients[0].Addr().(*net.TCPAddr).AddrPort().Port()
	return Etcd{e, netip.AddrPortFrom(loopback, port), pki.Credentials{Cluster: "prod", CA: files("ca").Cert, Own: files("client")}}
}

// Snapshot returns what the member would stream: its database, and the SHA-256 of that.
func (e Etcd) Snapshot(t *testing.T) []byte {
	t.Helper()
	database := e.Server.Backend().Snapshot()
	defer database.Close()
	var data bytes.Buffer
	_, err := database.WriteTo(&data)
	must(t, err)
	sum := sha256.Sum256(data.Bytes())
	return append(data.Bytes(), sum[:]...)
}

//go:embed testdata/*.db.gz
var fixtures goembed.FS

// Fixture is the snapshot of a stock etcd of that version: three keys at revision 6, with authentication enabled.
func Fixture(t testing.TB, version string) []byte {
	t.Helper()
	packed, err := fixtures.ReadFile("testdata/etcd-" + version + "-auth.db.gz")
	must(t, err)
	r, err := gzip.NewReader(bytes.NewReader(packed))
	must(t, err)
	snapshot, err := io.ReadAll(r)
	must(t, err)
	return snapshot
}

// WriteFile returns the path of a new file in a temporary directory.
func WriteFile(t *testing.T, name string, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	must(t, os.WriteFile(path, data, 0o600))
	return path
}

// ReadFile returns a file's content.
func ReadFile(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return data
}

// NewKey returns an age public key, and a file with its private key.
func NewKey(t *testing.T) (recipient, identityFile string) {
	t.Helper()
	identity, err := age.GenerateX25519Identity()
	must(t, err)
	return identity.Recipient().String(), WriteFile(t, "key.txt", []byte(identity.String()+"\n"))
}

// Holds requires that a directory has exactly those entries, apart from notes.
func Holds(t *testing.T, dir string, want ...string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	must(t, err)
	var got []string
	for _, entry := range entries {
		if !strings.HasSuffix(entry.Name(), ".notes") {
			got = append(got, entry.Name())
		}
	}
	if !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("the directory holds %q, want %q", got, want)
	}
}

// NeighbourWith returns a data directory whose database is a sparse file of that size.
func NeighbourWith(t *testing.T, size api.Size) datadir.Dir {
	dir := datadir.Dir{Data: t.TempDir()}
	must(t, os.MkdirAll(filepath.Dir(dir.DB()), 0o700))
	must(t, os.WriteFile(dir.DB(), nil, 0o600))
	must(t, os.Truncate(dir.DB(), int64(size)))
	return dir
}

// The page size of SampleDatabase, and its number of keys.
const (
	SamplePage = 1024
	SampleKeys = 50
)

// SampleDatabase has the same bytes each time, which a running etcd's has not. Its keys hang from a branch page.
func SampleDatabase(t testing.TB) (database []byte, branch uint64) {
	path := filepath.Join(t.TempDir(), "db")
	db, err := bolt.Open(path, 0o600, &bolt.Options{PageSize: SamplePage, NoSync: true})
	must(t, err)
	must(t, db.Update(func(tx *bolt.Tx) error {
		keys, err := tx.CreateBucket(schema.Key.Name())
		must(t, err)
		for i := range int64(SampleKeys) {
			record, err := proto.Marshal(&mvccpb.KeyValue{Key: fmt.Append(nil, "/key/", i), Value: []byte("value")})
			must(t, errors.Join(err, keys.Put(mvcc.RevToBytes(mvcc.Revision{Main: i + 2}, mvcc.NewRevBytes()), record)))
		}
		meta, err := tx.CreateBucket(schema.Meta.Name())
		must(t, err)
		return meta.Put(schema.MetaTermKeyName, make([]byte, 8))
	}))
	var size int64
	must(t, db.View(func(tx *bolt.Tx) error {
		size, branch = tx.Size(), uint64(tx.Bucket(schema.Key.Name()).RootPage())
		return nil
	}))
	must(t, db.Close())
	database, err = os.ReadFile(path)
	must(t, err)
	return database[:size], branch
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
