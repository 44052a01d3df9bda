package store

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"golang.org/x/crypto/x509roots/fallback/bundle"
	"golang.org/x/net/http/httpproxy"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

const (
	dialTimeout = 10 * time.Second
	// idleTimeout ends a listing or a download that has stalled. A save has its watchdog.
	idleTimeout = 2 * time.Minute
	s3Attempts  = 5
)

var bucketLookups = map[api.Addressing]minio.BucketLookupType{
	"": minio.BucketLookupAuto, api.AddressingPath: minio.BucketLookupPath, api.AddressingVirtual: minio.BucketLookupDNS,
}

// openBucket creates the S3 client. It sends no request.
func openBucket(where api.Store, reach api.S3, wd Watchdog) (Store, error) {
	endpoint, err := api.ParseS3Endpoint(cmp.Or(where.Endpoint, os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"), "s3.amazonaws.com"))
	if err != nil {
		return nil, fail.Invalid.Errorf("AWS_ENDPOINT_URL_S3 or AWS_ENDPOINT_URL: %w", err)
	}
	if _, err := netip.ParseAddr(endpoint.Hostname()); err == nil && where.Addressing == api.AddressingVirtual {
		return nil, fail.Invalid.Errorf("addressing=virtual puts the bucket before the endpoint's host, which is an IP address; give the endpoint's DNS name")
	}
	region := cmp.Or(where.Region, os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION"))
	transport := &http.Transport{Proxy: proxyFor(reach), DialContext: wd.dial, DisableCompression: true}
	keys, err := followKeys(func() (credentials.Provider, error) { return s3Credentials(transport, region) })
	if err != nil {
		return nil, err
	}
	// A web identity is exchanged over HTTPS even if the store is plain.
	secure := endpoint.Scheme == "https"
	if _, role := keys.Provider.(*roleProvider); secure || role {
		roots, err := trustedRoots(reach)
		if err != nil {
			return nil, err
		}
		transport.TLSClientConfig = &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: roots}
	}
	s3, err := minio.NewCore(endpoint.Host, &minio.Options{
		Creds: credentials.New(keys), Secure: secure, Transport: transport, MaxRetries: s3Attempts, Region: region, BucketLookup: bucketLookups[where.Addressing],
	})
	if err != nil {
		return nil, fail.Invalid.Errorf("%w; correct the endpoint", err)
	}
	return bucket{where, s3, transport}, nil
}

// proxyFor prefers the config's proxy to the environment's. NO_PROXY still counts, because a command may run where
// the nodes' proxy is out of reach.
func proxyFor(reach api.S3) func(*http.Request) (*url.URL, error) {
	env := httpproxy.FromEnvironment()
	env.HTTPSProxy, env.HTTPProxy = cmp.Or(reach.Proxy, env.HTTPSProxy), cmp.Or(reach.Proxy, env.HTTPProxy)
	choose := env.ProxyFunc()
	return func(r *http.Request) (*url.URL, error) { return choose(r.URL) }
}

// trustedRoots falls back on built-in roots, because the image has none. Importing x509roots/fallback instead would
// make every process parse them at startup.
func trustedRoots(reach api.S3) (*x509.CertPool, error) {
	pool := x509.NewCertPool()
	configured := pool.AppendCertsFromPEM([]byte(reach.CABundle))
	if path := os.Getenv("AWS_CA_BUNDLE"); path != "" {
		if data, err := os.ReadFile(path); err != nil || !pool.AppendCertsFromPEM(data) {
			return nil, fail.Invalid.Errorf("no certificate can be read from %s; point AWS_CA_BUNDLE at a PEM file", path)
		}
		return pool, nil
	}
	if configured {
		return pool, nil
	}
	if system, err := x509.SystemCertPool(); err == nil && !system.Equal(pool) {
		return system, nil
	}
	return builtInRoots()
}

func builtInRoots() (*x509.CertPool, error) {
	pool := x509.NewCertPool()
	for root := range bundle.Roots() {
		cert, err := x509.ParseCertificate(root.Certificate)
		if err != nil {
			return nil, err
		}
		pool.AddCertWithConstraint(cert, root.Constraint)
	}
	return pool, nil
}

// dial opens a connection that resets the watchdog whenever it transfers bytes.
func (w Watchdog) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return idleTimeoutConn{conn, w}, nil
}

// idleTimeoutConn fails once nothing has moved either way for idleTimeout.
type idleTimeoutConn struct {
	net.Conn
	watchdog Watchdog
}

func (c idleTimeoutConn) Read(p []byte) (int, error)  { return c.move(c.Conn.Read, p) }
func (c idleTimeoutConn) Write(p []byte) (int, error) { return c.move(c.Conn.Write, p) }

func (c idleTimeoutConn) move(transfer func([]byte) (int, error), p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(idleTimeout))
	n, err := transfer(p)
	if n > 0 {
		c.watchdog.Reset()
	}
	return n, err
}
