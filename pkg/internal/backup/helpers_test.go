package backup

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/rand"
	"encoding/json"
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
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/goleak"
	"go.uber.org/zap"

	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/catalog"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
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

func failsWith(t testing.TB, err error, words ...string) {
	t.Helper()
	if err == nil || slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(err.Error(), word) }) {
		t.Fatalf("want an error with %q, got %v", words, err)
	}
}

// etcd is a real member behind mutual TLS.
type etcd struct {
	*embed.Etcd
	at    netip.AddrPort
	creds pki.Credentials
}

// startEtcd returns a member that holds that many keys, each of 16 KiB that compress to about half.
func startEtcd(t *testing.T, keys int) etcd {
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
	return etcd{e, netip.AddrPortFrom(loopback, port), pki.Credentials{Cluster: "prod", CA: files("ca").Cert, Own: files("client")}}
}

func (e etcd) source() Source { return FromMember(e.at.Addr(), e.at.Port(), e.creds) }

func (e etcd) snapshot(t *testing.T) []byte {
	t.Helper()
	stream, err := e.source()(t.Context())
	must(t, err)
	defer stream.Close()
	data, err := io.ReadAll(stream)
	must(t, err)
	if int64(len(data)) != stream.Size {
		t.Fatalf("the source announced %d bytes, and gave %d", stream.Size, len(data))
	}
	return data
}

// fixture is the snapshot of a stock etcd of that version: three keys at revision 6, with authentication enabled.
func fixture(t testing.TB, version string) []byte {
	t.Helper()
	r, err := gzip.NewReader(bytes.NewReader(readFile(t, "testdata/etcd-"+version+"-auth.db.gz")))
	must(t, err)
	snapshot, err := io.ReadAll(r)
	must(t, err)
	return snapshot
}

// replay streams data, and then the rest.
func replay(data []byte, rest ...io.Reader) Source {
	return func(context.Context) (Stream, error) {
		return Stream{ReadCloser: io.NopCloser(io.MultiReader(append([]io.Reader{bytes.NewReader(data)}, rest...)...)), Size: int64(len(data))}, nil
	}
}

func writeFile(t *testing.T, name string, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	must(t, os.WriteFile(path, data, 0o600))
	return path
}

func readFile(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return data
}

func newKey(t *testing.T) (recipient, identityFile string) {
	t.Helper()
	identity, err := age.GenerateX25519Identity()
	must(t, err)
	return identity.Recipient().String(), writeFile(t, "key.txt", []byte(identity.String()+"\n"))
}

func holds(t *testing.T, dir string, want ...string) {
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

func verifyAt(t *testing.T, from string, identityFiles ...string) (Contents, error) {
	s, err := Open(t.Context(), from, OpenOptions{IdentityFiles: identityFiles})
	if err != nil {
		return Contents{}, err
	}
	return s.Contents, s.Close()
}

// fetchTo writes what Open gives to a file.
func fetchTo(ctx context.Context, from string, identityFiles []string, to string, progress func(done, total int64)) (Contents, error) {
	s, err := Open(ctx, from, OpenOptions{IdentityFiles: identityFiles, Progress: progress})
	if err != nil {
		return Contents{}, err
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

func listed(t *testing.T, store, cluster string) []catalog.Snapshot {
	t.Helper()
	library, err := Browse(t.Context(), shelfOf(store, cluster))
	must(t, err)
	defer library.Close()
	return library.Snapshots
}

func asJSON(t *testing.T, value any) string {
	text, err := json.Marshal(value)
	must(t, err)
	return string(text)
}
