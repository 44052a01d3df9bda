//go:build kubelet

package kubelet

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/etcdpivot/etcdpivot/test/internal/machines"
)

const (
	gatewayAddress = "127.0.0.1:2378"
	// keysPerBatch makes a log long enough that a new member starts from a snapshot.
	keysPerBatch = 200
	// attemptLimit gives up one call, so that a wait can try again.
	attemptLimit = 5 * time.Second
)

// clientFiles are the paths of a client's credentials on a machine.
type clientFiles struct{ ca, cert, key string }

var apiServerClient = clientFiles{"/etc/etcdpivot/pki/ca.crt", "/etc/etcdpivot/pki/apiserver-client.crt", "/etc/etcdpivot/pki/apiserver-client.key"}

func (f clientFiles) read(t testing.TB, m *machines.Machine) *tls.Config {
	t.Helper()
	pair, err := tls.X509KeyPair(m.ReadFile(f.cert), m.ReadFile(f.key))
	if err != nil {
		t.Fatal(err)
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(m.ReadFile(f.ca))
	return &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{pair}}
}

// withEtcd calls etcd from a machine on a new connection, which no back-off from earlier failures delays.
func withEtcd(m *machines.Machine, address string, config *tls.Config, call func(context.Context, *clientv3.Client) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), attemptLimit)
	defer cancel()
	// The client would sit out the limit on a port that is closed.
	conn, err := m.Dial(ctx, address)
	if err != nil {
		return err
	}
	_ = conn.Close()
	client, err := clientv3.New(clientv3.Config{
		Endpoints: []string{"https://" + address}, TLS: config, Logger: zap.NewNop(),
		DialOptions: []grpc.DialOption{grpc.WithContextDialer(m.Dial)},
	})
	if err != nil {
		return err
	}
	defer client.Close()
	return call(ctx, client)
}

// ledger remembers every key that etcd has acknowledged. Each holds its own name.
type ledger struct{ keys []string }

// write adds a batch through the machine's gateway.
func (l *ledger) write(t testing.TB, m *machines.Machine) {
	t.Helper()
	config, goal := apiServerClient.read(t, m), len(l.keys)+keysPerBatch
	machines.Eventually(t, m.Name+"'s gateway takes writes", func() error {
		return withEtcd(m, gatewayAddress, config, func(ctx context.Context, client *clientv3.Client) error {
			for len(l.keys) < goal {
				key := fmt.Sprintf("/ledger/%05d", len(l.keys))
				if _, err := client.Put(ctx, key, key); err != nil {
					return err
				}
				l.keys = append(l.keys, key)
			}
			return nil
		})
	})
}

// verify reads the ledger back from each node's own member, and through its gateway.
func (l *ledger) verify(t testing.TB, nodes []*machines.Machine) {
	t.Helper()
	for _, m := range nodes {
		config := apiServerClient.read(t, m)
		for _, address := range []string{m.Address.String() + ":2379", gatewayAddress} {
			var got *clientv3.GetResponse
			machines.Eventually(t, m.Name+" reads from "+address, func() error {
				return withEtcd(m, address, config, func(ctx context.Context, client *clientv3.Client) (err error) {
					got, err = client.Get(ctx, "/ledger/", clientv3.WithPrefix())
					return err
				})
			})
			if len(got.Kvs) != len(l.keys) {
				t.Fatalf("%s reads %d keys from %s, and %d were written", m.Name, len(got.Kvs), address, len(l.keys))
			}
			for i, kv := range got.Kvs {
				if string(kv.Key) != l.keys[i] || string(kv.Value) != l.keys[i] {
					t.Fatalf("%s reads %s=%s from %s in place of %s", m.Name, kv.Key, kv.Value, address, l.keys[i])
				}
			}
		}
	}
}
