package agentapi

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

const dialTimeout = 2 * time.Second

// Client reaches one port on the cluster's hosts, and keeps its connections.
type Client struct {
	// Dial may be replaced before the first call.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)

	// Lineage, if set before the first call, returns the cluster that the calls are meant for, or 0 while any will do.
	Lineage func() api.ID
	// Cluster does the same for calls to the peer port, with etcd's cluster ID.
	Cluster func() api.ID

	creds pki.Credentials
	port  uint16
	check pki.Check

	mu         sync.Mutex
	transports map[string]*http.Transport
}

// NewClient returns a client that refuses the hosts that fail the check.
func NewClient(creds pki.Credentials, port uint16, check pki.Check) *Client {
	return &Client{Dial: (&net.Dialer{}).DialContext, creds: creds, port: port, check: check, transports: map[string]*http.Transport{}}
}

// To returns a connection to the named host at that address.
func (c *Client) To(host string, addr netip.Addr) rpc.Conn { return c.conn(host, addr.String()) }

// ToAny returns a connection to whichever host of the cluster answers at an address or DNS name.
func (c *Client) ToAny(where string) rpc.Conn { return c.conn("", where) }

func (c *Client) conn(host, where string) rpc.Conn {
	c.mu.Lock()
	defer c.mu.Unlock()
	t := c.transports[host]
	if t == nil {
		t = &http.Transport{
			DialTLSContext: func(ctx context.Context, _, hostPort string) (net.Conn, error) {
				return c.dial(ctx, host, hostPort)
			},
			MaxIdleConnsPerHost: 4, IdleConnTimeout: time.Minute, DisableCompression: true, ExpectContinueTimeout: dialTimeout,
		}
		c.transports[host] = t
	}
	conn := rpc.Conn{Transport: t, URL: "https://" + net.JoinHostPort(where, strconv.Itoa(int(c.port)))}
	if c.Lineage != nil {
		conn.Transport = pinned{conn.Transport, lineageHeader, c.Lineage}
	}
	if c.Cluster != nil {
		conn.Transport = pinned{conn.Transport, ClusterHeader, c.Cluster}
	}
	return conn
}

func (c *Client) dial(ctx context.Context, host, hostPort string) (net.Conn, error) {
	cfg, err := c.creds.ClientTLS(func(id pki.Identity) error {
		if host != "" && id.Host != host {
			return fmt.Errorf("%s answers there, not %s", id.Host, host)
		}
		// The kind is dropped, because a caller takes Denied to mean that it has been revoked itself.
		return fail.Failed.Wrap(c.check(id))
	})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	raw, err := c.Dial(ctx, "tcp", hostPort)
	if err != nil {
		return nil, err
	}
	conn := tls.Client(raw, cfg)
	if err := conn.HandshakeContext(ctx); err != nil {
		_ = raw.Close()
		return nil, err
	}
	return conn, nil
}

// Close closes the idle connections.
func (c *Client) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, t := range c.transports {
		t.CloseIdleConnections()
	}
}

// StableError strips a network error of source ports and timings, so that its text changes only when its cause does.
func StableError(err error) error {
	if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() || errors.Is(err, syscall.EHOSTUNREACH) {
		return errors.New("no answer")
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		if _, network := errors.AsType[*net.OpError](err); network {
			return errno
		}
	}
	return err
}
