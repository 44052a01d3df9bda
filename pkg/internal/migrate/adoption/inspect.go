// Package adoption reads a running stock cluster, decides whether it can be adopted, and derives its config. It changes nothing.
package adoption

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/migrate/members"
	"github.com/etcdpivot/etcdpivot/pkg/internal/migrate/service"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const requestTimeout = 5 * time.Second

// Stock is a cluster that can be adopted.
type Stock struct {
	members.Cluster
	// Programs are those of the stock members, by their names. Only this host's is complete: another shows just its command line.
	Programs map[string]state.Program
	// Local names the member on this host, if there is one.
	Local string
	// Etcd is the minor version of the oldest member.
	Etcd     string
	Warnings []string
}

// Inspect reads the cluster, and refuses one that cannot be adopted. Local is the etcd on this host, if there is one.
func Inspect(ctx context.Context, client members.Client, endpoints []string, root pki.Pair, local state.Program) (*Stock, error) {
	cluster, err := client.Read(ctx, endpoints)
	if err != nil && ctx.Err() != nil {
		return nil, err
	} else if err != nil {
		return nil, fail.Unsafe.Errorf("cannot read the cluster: %w", err)
	}
	s := &Stock{Cluster: cluster, Programs: map[string]state.Program{}}
	if err := s.check(); err != nil {
		return nil, fail.Unsafe.Wrap(err)
	}
	if err := client.CheckAuthOff(ctx, cluster); err != nil {
		return nil, fail.Unsafe.Wrap(err)
	}
	for _, m := range cluster.Members {
		if m.Ours {
			continue
		}
		if err := tryPeerPort(ctx, root, m); err != nil {
			return nil, fail.Unsafe.Errorf("%s would not talk to a member whose certificate comes from this CA (%w); use one CA for clients and peers, and drop --peer-cert-allowed-cn and --peer-cert-allowed-hostname", m.Name, err)
		}
		if s.Programs[m.Name] = commandLine(ctx, client.Credentials, m); Runs(local, m.Member) {
			s.Programs[m.Name], s.Local = local, m.Name
		}
	}
	return s, CheckRoom(s.Programs[s.Local])
}

// Runs reports whether a stock etcd's flags are those of that member.
func Runs(p state.Program, m state.Member) bool {
	return p.Flags.Get("name") == m.Name || slices.ContainsFunc(p.Flags.List("initial-advertise-peer-urls"), func(url string) bool {
		at, _ := members.AddressOf(url)
		return at.Addr() == m.Address
	})
}

// commandLine asks a member how it was started. Every Go program that imports expvar tells, and etcd does.
func commandLine(ctx context.Context, creds pki.Credentials, m members.Member) state.Program {
	var vars struct {
		Cmdline []string `json:"cmdline"`
	}
	u, _ := url.Parse(m.Endpoint)
	config, err := creds.EndpointTLS(u.Hostname())
	if err != nil {
		return state.Program{}
	}
	request, _ := http.NewRequestWithContext(ctx, http.MethodGet, u.JoinPath("debug", "vars").String(), nil)
	client := http.Client{Timeout: requestTimeout, Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}
	if reply, err := client.Do(request); err == nil {
		defer reply.Body.Close()
		_ = json.NewDecoder(reply.Body).Decode(&vars)
	}
	return state.Program{Args: vars.Cmdline, Flags: service.ReadFlags(vars.Cmdline, nil, func(string) ([]byte, error) { return nil, fs.ErrNotExist })}
}

// tryPeerPort asks for the member's version as an etcdpivot member would. The certificate never leaves memory.
func tryPeerPort(ctx context.Context, root pki.Pair, m members.Member) error {
	at, _ := members.AddressOf(m.PeerURLs[0])
	raw, err := (&net.Dialer{Timeout: requestTimeout}).DialContext(ctx, "tcp", at.String())
	if err != nil {
		// A firewall may keep this machine from the peer port. The first node's trial then finds any fault.
		return nil
	}
	defer raw.Close()
	// Stock etcd demands that a peer's certificate has the address that it connects from.
	from, _ := netip.ParseAddrPort(raw.LocalAddr().String())
	issuer, err := root.Issue(pki.Issuer("trial", m.Name, 1), nil)
	if err != nil {
		return err
	}
	leaf, err := issuer.Issue(pki.Host(m.Name, from.Addr(), time.Minute), nil)
	if err != nil {
		return err
	}
	roots := x509.NewCertPool()
	roots.AddCert(root.Cert())
	conn := tls.Client(raw, &tls.Config{
		MinVersion: tls.VersionTLS12, RootCAs: roots, ServerName: at.Addr().String(),
		Certificates: []tls.Certificate{{Certificate: [][]byte{leaf.Cert().Raw, issuer.Cert().Raw}, PrivateKey: leaf.Key}},
	})
	_ = conn.SetDeadline(time.Now().Add(requestTimeout))
	// Under TLS 1.3 a client learns of a refusal only when it reads.
	if _, err := fmt.Fprintf(conn, "GET /version HTTP/1.0\r\n\r\n"); err != nil {
		return err
	}
	_, err = bufio.NewReader(conn).ReadByte()
	return err
}

// Migration lists the members for the cluster state.
func (s *Stock) Migration() *state.Migration {
	migration := &state.Migration{Etcd: s.Etcd}
	for _, m := range s.Members {
		migration.Members = append(migration.Members, m.Member)
	}
	return migration
}

// Identity is the cluster's, which an adoption keeps.
func (s *Stock) Identity() state.Identity { return state.Identity{Lineage: s.ID, ID: s.ID} }

func portOf(urls []string, own netip.Addr) (port uint16) {
	for _, url := range urls {
		if at, _ := members.AddressOf(url); port == 0 || at.Addr() == own {
			port = at.Port()
		}
	}
	return port
}

func portsOf(m members.Member) api.Ports {
	return api.Ports{Client: portOf(m.ClientURLs, m.Address), Peer: portOf(m.PeerURLs, m.Address)}
}
