package cli_test

import (
	"crypto/x509"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
)

// stockEtcd returns the HOST:PORT of an etcd that knows nothing of etcdpivot.
func stockEtcd(t *testing.T, scheme string, certs transport.TLSInfo) string {
	cfg := embed.NewConfig()
	cfg.Dir, cfg.UnsafeNoFsync, cfg.TickMs, cfg.ElectionMs = t.TempDir(), true, 10, 100
	cfg.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	cfg.ListenPeerUrls, cfg.ListenClientUrls = []url.URL{{Scheme: "http", Host: "127.0.0.1:0"}}, []url.URL{{Scheme: scheme, Host: "127.0.0.1:0"}}
	cfg.AdvertisePeerUrls, cfg.InitialCluster, cfg.EnableGRPCGateway = cfg.ListenPeerUrls, "default=http://127.0.0.1:0", false
	cfg.ClientTLSInfo = certs
	e, err := embed.StartEtcd(cfg)
	must(t, err)
	t.Cleanup(e.Close)
	<-e.Server.ReadyNotify()
	return e.Clients[0].Addr().String()
}

func selfSigned(t *testing.T, host string) transport.TLSInfo {
	certs, err := transport.SelfCert(zap.NewNop(), t.TempDir(), []string{host + ":0"}, 1, x509.ExtKeyUsageClientAuth)
	must(t, err)
	return certs
}

func TestSaveFromAStockEtcd(t *testing.T) {
	s, server, client, stranger := newShell(t), selfSigned(t, "127.0.0.1"), selfSigned(t, "client"), selfSigned(t, "127.0.0.1")
	server.TrustedCAFile, server.ClientCertAuth = client.CertFile, true
	var roots []byte
	for _, file := range []string{stranger.CertFile, server.CertFile} {
		root, err := os.ReadFile(file)
		must(t, err)
		roots = append(roots, root...)
	}
	s.write("roots.crt", string(roots))
	secure, open := stockEtcd(t, "https", server), stockEtcd(t, "http", transport.TLSInfo{})
	const save = "snapshot save --store store --cluster stock --endpoint "
	own := " --cert " + client.CertFile + " --key " + client.KeyFile
	for _, endpoint := range []string{secure + own + " --cacert roots.crt", "https://" + secure + own + " --cacert roots.crt", "http://" + open} {
		stdout, _ := s.run(0, save+endpoint)
		says(t, stdout, "Saved")
	}
	s.run(0, "snapshot verify --store store")
	s.fails(1, save+secure+own+" --cacert "+stranger.CertFile, "unknown authority", "--cacert")
	s.fails(1, save+strings.Replace(secure, "127.0.0.1", "localhost", 1)+own+" --cacert roots.crt", "localhost", "certificate")
	s.fails(2, save+secure, "--cacert")
	s.fails(2, "snapshot save --cacert roots.crt", "go with --endpoint")
	s.fails(2, save+"http://"+open+own, "http://")
}

func TestTheLongestClusterNameCanNameASnapshot(t *testing.T) {
	s, endpoint := newShell(t), stockEtcd(t, "http", transport.TLSInfo{})
	longest := strings.Repeat(strings.Repeat("Ab", 30)+".", 4) + "Long-name"
	for _, name := range []string{longest, longest, longest[:len(longest)-1] + "2"} {
		s.run(0, "snapshot save --store store --compress --keep 1 --endpoint http://"+endpoint+" --cluster "+name)
	}
	if files, _ := os.ReadDir(filepath.Join(s.dir, "store")); len(files) != 2 {
		t.Errorf("the store holds %v, want one snapshot of each cluster", files)
	}
	stdout, _ := s.run(0, "snapshot list --store store -o json --cluster "+longest)
	says(t, stdout, `"cluster": "`+longest+`"`)
}
