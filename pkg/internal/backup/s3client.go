package backup

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"golang.org/x/crypto/x509roots/fallback/bundle"
	"gopkg.in/ini.v1"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/fail"
)

const (
	dialTimeout = 10 * time.Second
	// silenceLimit ends a transfer that has stalled, which would hold a member's snapshot open for ever.
	silenceLimit = 2 * time.Minute
	s3Attempts   = 5
)

// openBucket makes no call.
func openBucket(where api.Store) (store, error) {
	endpoint, err := api.ParseS3Endpoint(cmp.Or(where.Endpoint, os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"), "s3.amazonaws.com"))
	if err != nil {
		return nil, fail.Invalid.Errorf("AWS_ENDPOINT_URL_S3 or AWS_ENDPOINT_URL: %w", err)
	}
	keys, err := s3Credentials()
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, DialContext: dialImpatient, DisableCompression: true}
	secure := endpoint.Scheme == "https"
	if secure {
		roots, err := trustedRoots()
		if err != nil {
			return nil, err
		}
		transport.TLSClientConfig = &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: roots}
	}
	s3, err := minio.NewCore(endpoint.Host, &minio.Options{
		Creds: keys, Secure: secure, Transport: transport, MaxRetries: s3Attempts,
		Region: cmp.Or(where.Region, os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION")),
	})
	if err != nil {
		return nil, fail.Invalid.Errorf("%w; correct the endpoint", err)
	}
	return bucket{where, s3, transport}, nil
}

// s3Credentials reads the environment, then the shared file. The library's own
// providers would also run programs and call other servers.
func s3Credentials() (*credentials.Credentials, error) {
	id, secret := os.Getenv("AWS_ACCESS_KEY_ID"), os.Getenv("AWS_SECRET_ACCESS_KEY")
	if id != "" && secret != "" {
		return credentials.NewStaticV4(id, secret, os.Getenv("AWS_SESSION_TOKEN")), nil
	}
	if id != "" || secret != "" {
		return nil, fail.Invalid.Errorf("only one of AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY is set; set both")
	}
	// A systemd unit has no HOME.
	path := cmp.Or(os.Getenv("AWS_SHARED_CREDENTIALS_FILE"), filepath.Join(cmp.Or(os.Getenv("HOME"), "/root"), ".aws", "credentials"))
	data, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fail.Invalid.Errorf("%w; make it readable, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY", err)
	}
	file, err := ini.LoadSources(ini.LoadOptions{SpaceBeforeInlineComment: true}, data)
	if err != nil {
		// The parser's error quotes the line.
		return nil, fail.Invalid.Errorf(`%s cannot be parsed; write "[PROFILE]" and "NAME = VALUE" lines only`, path)
	}
	profile := file.Section(cmp.Or(os.Getenv("AWS_PROFILE"), "default"))
	id, secret = profile.Key("aws_access_key_id").Value(), profile.Key("aws_secret_access_key").Value()
	if id == "" || secret == "" {
		return nil, fail.Invalid.Errorf("there are no S3 credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or put them in profile %q of %s", profile.Name(), path)
	}
	return credentials.NewStaticV4(id, secret, profile.Key("aws_session_token").Value()), nil
}

// trustedRoots falls back on built-in roots, since the image has none. Importing
// the package fallback itself would have every process parse them as it starts.
func trustedRoots() (*x509.CertPool, error) {
	pool := x509.NewCertPool()
	if path := os.Getenv("AWS_CA_BUNDLE"); path != "" {
		if data, err := os.ReadFile(path); err != nil || !pool.AppendCertsFromPEM(data) {
			return nil, fail.Invalid.Errorf("no certificate can be read from %s; point AWS_CA_BUNDLE at a PEM file", path)
		}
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

func dialImpatient(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return impatientConn{conn}, nil
}

// impatientConn fails once nothing has moved either way for silenceLimit.
type impatientConn struct{ net.Conn }

func (c impatientConn) Read(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(silenceLimit))
	return c.Conn.Read(p)
}

func (c impatientConn) Write(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(silenceLimit))
	return c.Conn.Write(p)
}
