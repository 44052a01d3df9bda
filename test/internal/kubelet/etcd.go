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
	GatewayAddress = "127.0.0.1:2378"
	// keysPerBatch makes a log long enough that a new member starts from a snapshot.
	keysPerBatch = 200
	// attemptLimit gives up one call, so that a wait can try again.
	attemptLimit = 5 * time.Second
)

// ClientFiles are the paths of a client's credentials on a machine.
type ClientFiles struct{ CA, Cert, Key string }

var APIServerClient = ClientFiles{"/etc/etcdpivot/pki/ca.crt", "/etc/etcdpivot/pki/apiserver-client.crt", "/etc/etcdpivot/pki/apiserver-client.key"}

func (f ClientFiles) Read(t testing.TB, m *machines.Machine) *tls.Config {
	t.Helper()
	pair, err := tls.X509KeyPair(m.ReadFile(f.Cert), m.ReadFile(f.Key))
	if err != nil {
		t.Fatal(err)
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(m.ReadFile(f.CA))
	return &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{pair}}
}

// EtcdClient connects to etcd from a machine.
func EtcdClient(m *machines.Machine, address string, config *tls.Config) (*clientv3.Client, error) {
	return clientv3.New(clientv3.Config{
		Endpoints: []string{"https://" + address}, TLS: config, Logger: zap.NewNop(),
		DialOptions: []grpc.DialOption{grpc.WithContextDialer(m.Dial)},
	})
}

// WithEtcd calls etcd from a machine on a new connection, which no back-off from earlier failures delays.
func WithEtcd(m *machines.Machine, address string, config *tls.Config, call func(context.Context, *clientv3.Client) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), attemptLimit)
	defer cancel()
	// The client would sit out the limit on a port that is closed.
	conn, err := m.Dial(ctx, address)
	if err != nil {
		return err
	}
	_ = conn.Close()
	client, err := EtcdClient(m, address, config)
	if err != nil {
		return err
	}
	defer client.Close()
	return call(ctx, client)
}

// Ledger remembers every key that etcd has acknowledged. Each holds its own name.
type Ledger struct{ Keys []string }

// Write adds a batch through the machine's gateway.
func (l *Ledger) Write(t testing.TB, m *machines.Machine) {
	t.Helper()
	config, goal := APIServerClient.Read(t, m), len(l.Keys)+keysPerBatch
	machines.Eventually(t, m.Name+"'s gateway takes writes", func() error {
		return WithEtcd(m, GatewayAddress, config, func(ctx context.Context, client *clientv3.Client) error {
			for len(l.Keys) < goal {
				key := fmt.Sprintf("/ledger/%05d", len(l.Keys))
				if _, err := client.Put(ctx, key, key); err != nil {
					return err
				}
				l.Keys = append(l.Keys, key)
			}
			return nil
		})
	})
}

// Verify reads the ledger back from each node's own member, and through its gateway.
func (l *Ledger) Verify(t testing.TB, nodes []*machines.Machine) {
	t.Helper()
	for _, m := range nodes {
		config := APIServerClient.Read(t, m)
		for _, address := range []string{m.Address.String() + ":2379", GatewayAddress} {
			var got *clientv3.GetResponse
			machines.Eventually(t, m.Name+" reads from "+address, func() error {
				return WithEtcd(m, address, config, func(ctx context.Context, client *clientv3.Client) (err error) {
					got, err = client.Get(ctx, "/ledger/", clientv3.WithPrefix())
					return err
				})
			})
			if len(got.Kvs) != len(l.Keys) {
				t.Fatalf("%s reads %d keys from %s, and %d were written", m.Name, len(got.Kvs), address, len(l.Keys))
			}
			for i, kv := range got.Kvs {
				if string(kv.Key) != l.Keys[i] || string(kv.Value) != l.Keys[i] {
					t.Fatalf("%s reads %s=%s from %s in place of %s", m.Name, kv.Key, kv.Value, address, l.Keys[i])
				}
			}
		}
	}
}
