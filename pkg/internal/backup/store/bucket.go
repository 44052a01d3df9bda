package store

import (
	"bytes"
	"context"
	"crypto/md5"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const (
	// partSize is the most of a snapshot that is in memory at once. With S3's limit of 10,000 parts, an object can reach 78 GiB.
	partSize = 8 << 20
	// cleanUpTimeout bounds the removal of a failed upload, which goes on after an interruption.
	cleanUpTimeout = 10 * time.Second
)

// bucket is a store under a prefix of an S3 bucket.
type bucket struct {
	api.Store
	s3        *minio.Core
	transport *http.Transport
}

func (b bucket) Close() { b.transport.CloseIdleConnections() }

func (b bucket) key(name string) string { return strings.TrimPrefix(b.Prefix+"/"+name, "/") }

func (b bucket) Locate(name string) string {
	var query []string
	// Colons and slashes are legal in a query, and easier to read.
	escape := func(s string) string { return strings.NewReplacer("%3A", ":", "%2F", "/").Replace(url.QueryEscape(s)) }
	if b.Endpoint != "" {
		query = append(query, "endpoint="+escape(b.Endpoint))
	}
	if b.Region != "" {
		query = append(query, "region="+escape(b.Region))
	}
	if b.Addressing != "" {
		query = append(query, "addressing="+string(b.Addressing))
	}
	return (&url.URL{Scheme: "s3", Host: b.Bucket, Path: "/" + b.key(name), RawQuery: strings.Join(query, "&")}).String()
}

func (b bucket) Put(ctx context.Context, name string, fill func(io.Writer) error, check func(io.Reader) error) error {
	id, err := b.s3.NewMultipartUpload(ctx, b.Bucket, b.key(name), minio.PutObjectOptions{})
	if err != nil {
		return b.explain(err)
	}
	up := &upload{bucket: b, ctx: ctx, name: name, id: id, buffer: make([]byte, 0, partSize)}
	if err = fill(up); err == nil {
		err = up.complete()
	}
	if err == nil {
		var stored io.ReadCloser
		if stored, _, err = b.Open(ctx, name); err == nil {
			err = check(stored)
			_ = stored.Close()
		}
	}
	if err != nil {
		// Abort and also remove, because an upload whose reply was lost may have been completed.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
		defer cancel()
		_ = b.s3.AbortMultipartUpload(ctx, b.Bucket, b.key(name), id)
		_ = b.Remove(ctx, name)
	}
	return err
}

func (b bucket) Write(ctx context.Context, name string, content []byte) error {
	sum := md5.Sum(content)
	_, err := b.s3.PutObject(ctx, b.Bucket, b.key(name), bytes.NewReader(content), int64(len(content)), base64.StdEncoding.EncodeToString(sum[:]), "", minio.PutObjectOptions{DisableContentSha256: true})
	return b.explain(err)
}

// upload is a multipart upload. The object becomes visible only once it is completed.
type upload struct {
	bucket
	ctx      context.Context
	name, id string
	buffer   []byte
	parts    []minio.CompletePart
}

func (u *upload) Write(p []byte) (written int, err error) {
	for written < len(p) {
		if len(u.buffer) == partSize {
			if err := u.sendPart(); err != nil {
				return written, err
			}
		}
		n := min(len(p)-written, partSize-len(u.buffer))
		u.buffer, written = append(u.buffer, p[written:written+n]...), written+n
	}
	return written, nil
}

func (u *upload) sendPart() error {
	// A bucket with Object Lock requires a checksum on each part, and every server supports MD5.
	sum, number := md5.Sum(u.buffer), len(u.parts)+1
	opts := minio.PutObjectPartOptions{Md5Base64: base64.StdEncoding.EncodeToString(sum[:]), DisableContentSha256: true}
	part, err := u.s3.PutObjectPart(u.ctx, u.Bucket, u.key(u.name), u.id, number, bytes.NewReader(u.buffer), int64(len(u.buffer)), opts)
	u.buffer, u.parts = u.buffer[:0], append(u.parts, minio.CompletePart{PartNumber: number, ETag: part.ETag})
	return u.explain(err)
}

func (u *upload) complete() error {
	if err := u.sendPart(); err != nil {
		return err
	}
	_, err := u.s3.CompleteMultipartUpload(u.ctx, u.Bucket, u.key(u.name), u.id, u.parts, minio.PutObjectOptions{})
	return u.explain(err)
}

func (b bucket) Open(ctx context.Context, name string) (io.ReadCloser, int64, error) {
	content, info, _, err := b.s3.GetObject(ctx, b.Bucket, b.key(name), minio.GetObjectOptions{})
	return content, max(info.Size, 0), b.explain(err)
}

func (b bucket) List(ctx context.Context, dir string) (files []state.StoredFile, err error) {
	if dir != "" {
		dir += "/"
	}
	for o := range b.s3.ListObjectsIter(ctx, b.Bucket, minio.ListObjectsOptions{Prefix: b.key(dir)}) {
		if o.Err != nil {
			return nil, b.explain(o.Err)
		}
		files = append(files, state.StoredFile{Name: strings.TrimPrefix(o.Key, b.key("")), Size: o.Size, Modified: o.LastModified})
	}
	// The iterator ends without an error when it is interrupted.
	return files, context.Cause(ctx)
}

func (b bucket) Remove(ctx context.Context, name string) error {
	return b.explain(b.s3.RemoveObject(ctx, b.Bucket, b.key(name), minio.RemoveObjectOptions{}))
}

// explain adds advice to an S3 error. It reports only the code of a refusal, because a server's message may quote an access key.
func (b bucket) explain(err error) error {
	refusal, _ := errors.AsType[minio.ErrorResponse](err)
	server := b.s3.EndpointURL().Host
	switch {
	case err == nil:
		return nil
	case errors.As(err, new(keysError)):
		return err
	case errors.As(err, new(x509.UnknownAuthorityError)):
		return fmt.Errorf("%w; if %s has a private CA, put that in backup.s3.caBundle, or for a command in the file that AWS_CA_BUNDLE names", err, server)
	case refusal.Code == minio.NoSuchKey:
		return fs.ErrNotExist
	case refusal.Code == minio.NoSuchBucket:
		return fmt.Errorf("%s has no bucket %q; create it, or correct the URL", server, b.Bucket)
	case refusal.StatusCode == http.StatusForbidden, refusal.StatusCode == http.StatusUnauthorized:
		return fmt.Errorf("%s refused access (%s); check the credentials and this host's clock, and that they may list, get, put and delete there", server, refusal.Code)
	case refusal.StatusCode != 0:
		return fmt.Errorf("%s answered %d (%s); check the endpoint, the region and the server's log", server, refusal.StatusCode, refusal.Code)
	}
	return fmt.Errorf("%w; check that this host can reach %s, and that it is the right endpoint", err, server)
}
