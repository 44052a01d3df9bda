// Package stockcluster runs stock etcd on the hosts of a sandbox, as the baseline of a comparison. The sandbox must be
// held at api.StageStartBootstrap. Each process has its host's name, so the host's Kill, Freeze and Heal reach it.
package stockcluster

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/programs"
)

const clientPort, peerPort, httpPort = 2379, 2380, 2383

func PeerURL(h *sandbox.Host) string { return api.URL(h.Address(), peerPort) }

func ClientURL(h *sandbox.Host) string { return api.URL(h.Address(), clientPort) }

// Start founds a cluster on the sandbox's nodes, or restarts it, and waits until each member serves.
func Start(ctx context.Context, s *sandbox.Sandbox) error {
	for _, h := range s.Nodes() {
		if err := StartMember(h, "new", s.Nodes()...); err != nil {
			return err
		}
	}
	return AwaitServing(ctx, s, s.Nodes()...)
}

// StartMember runs stock etcd on a host, with that host's certificates and the flags that kubeadm gives it.
// It also gets a port of its own for HTTP, with which its gRPC no longer goes through net/http and is faster.
// The state is "new" or "existing". A member that has data ignores it.
func StartMember(h *sandbox.Host, state string, cluster ...*sandbox.Host) error {
	etcd, err := programs.Stock("etcd")
	if err != nil {
		return err
	}
	own, ca := filepath.Join(h.Assets(), "private", "host.pem"), filepath.Join(h.Assets(), "pki", "ca.crt")
	var initial []string
	for _, m := range cluster {
		initial = append(initial, m.Name+"="+PeerURL(m))
	}
	_, err = h.Spawn(sandbox.Command{Name: h.Name, Args: []string{
		etcd, "--name", h.Name, "--data-dir", h.DataDir(), "--log-level=error", "--quota-backend-bytes=8589934592",
		"--initial-cluster", strings.Join(initial, ","), "--initial-cluster-state", state,
		"--watch-progress-notify-interval=5s",
		"--listen-peer-urls", PeerURL(h), "--initial-advertise-peer-urls", PeerURL(h),
		"--listen-client-urls", ClientURL(h), "--advertise-client-urls", ClientURL(h),
		"--listen-client-http-urls", api.URL(h.Address(), httpPort),
		"--client-cert-auth", "--cert-file", own, "--key-file", own, "--trusted-ca-file", ca,
		"--peer-client-cert-auth", "--peer-cert-file", own, "--peer-key-file", own, "--peer-trusted-ca-file", ca,
	}})
	return err
}

// AwaitServing returns once each host has answered a linearizable read, which a learner refuses.
// It works on etcdpivot's members too.
func AwaitServing(ctx context.Context, s *sandbox.Sandbox, hosts ...*sandbox.Host) error {
	for _, h := range hosts {
		// gRPC would back off from a port that is still closed.
		err := retry(ctx, func(ctx context.Context) error {
			conn, err := s.Client().Dial(ctx, "tcp", netip.AddrPortFrom(h.Address(), clientPort).String())
			if err == nil {
				err = conn.Close()
			}
			return err
		})
		if err == nil {
			err = ask(ctx, s, h, func(ctx context.Context, client *clientv3.Client) error {
				_, err := client.Get(ctx, "serving")
				return err
			})
		}
		if err != nil {
			return fmt.Errorf("waiting until %s serves: %w", h.Name, err)
		}
	}
	return nil
}

// Leader returns the host that says that it leads. It works on etcdpivot's members too.
func Leader(ctx context.Context, s *sandbox.Sandbox, hosts ...*sandbox.Host) (*sandbox.Host, error) {
	for _, h := range hosts {
		var status *clientv3.StatusResponse
		err := ask(ctx, s, h, func(ctx context.Context, client *clientv3.Client) (err error) {
			status, err = client.Status(ctx, ClientURL(h))
			return err
		})
		if err != nil || status.Leader == status.Header.MemberId {
			return h, err
		}
	}
	return nil, errors.New("none of the hosts leads")
}

func ask(ctx context.Context, s *sandbox.Sandbox, h *sandbox.Host, call func(context.Context, *clientv3.Client) error) error {
	client, err := s.Etcd(ClientURL(h))
	if err != nil {
		return err
	}
	defer client.Close()
	return retry(ctx, func(ctx context.Context) error { return call(ctx, client) })
}

// retry tries every 10 ms, and gives each try a second.
func retry(ctx context.Context, try func(context.Context) error) error {
	for {
		attempt, cancel := context.WithTimeout(ctx, time.Second)
		err := try(attempt)
		cancel()
		if err == nil || ctx.Err() != nil {
			return err
		}
		time.Sleep(10 * time.Millisecond)
	}
}
