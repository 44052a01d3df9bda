package publisher

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
)

func TestTheClientCertificateIsFoundInlineOrInItsFile(t *testing.T) {
	dir := t.TempDir()
	files := pki.Files{Cert: filepath.Join(dir, "client.crt"), Key: filepath.Join(dir, "client.key")}
	root, err := pki.NewRoot("kubernetes")
	if err != nil {
		t.Fatal(err)
	}
	client, err := files.Ensure(root, pki.Client("publisher", time.Hour))
	key, keyErr := os.ReadFile(files.Key)
	if err := errors.Join(err, keyErr); err != nil {
		t.Fatal(err)
	}
	cfg := &api.Cluster{Publish: api.Publish{Kubeconfig: filepath.Join(dir, "kubeconfig")}}
	for name, user := range map[string]*clientcmdapi.AuthInfo{
		"inline":  {ClientCertificateData: pki.EncodeCerts(client.Cert()), ClientKeyData: key},
		"by file": {ClientCertificate: "client.crt", ClientKey: "client.key"},
		"a token": {Token: "secret"},
	} {
		written := clientcmd.WriteToFile(clientcmdapi.Config{
			CurrentContext: "it", Contexts: map[string]*clientcmdapi.Context{"it": {Cluster: "it", AuthInfo: "it"}},
			Clusters: map[string]*clientcmdapi.Cluster{"it": {Server: "https://127.0.0.1:1"}}, AuthInfos: map[string]*clientcmdapi.AuthInfo{"it": user},
		}, cfg.Publish.Kubeconfig)
		cert, err := ReadCertificate(t.Context(), "", cfg)
		if err := errors.Join(written, err); err != nil || cert.Equal(client.Cert()) != (user.Token == "") {
			t.Errorf("%s: a certificate is found: %t (%v)", name, cert != nil, err)
		}
	}
}
