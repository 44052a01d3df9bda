package backups

import (
	"context"
	"crypto/rand"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
	"github.com/etcdpivot/etcdpivot/test/internal/s3server"
)

// s3User runs snapshot commands outside the sandbox, against a server on loopback.
type s3User struct {
	*e2e.Cluster
	server *s3server.Server
}

// snapshot inherits no environment, and fails the test if the command shows the secret key.
func (u s3User) snapshot(ctx context.Context, env []string, args ...string) sandbox.Result {
	u.T.Helper()
	if args[0] == "save" {
		for _, setting := range u.Env() {
			name, value, _ := strings.Cut(setting, "=")
			if flag, ok := map[string]string{"ETCDCTL_ENDPOINTS": "endpoint", "ETCDCTL_CACERT": "cacert", "ETCDCTL_CERT": "cert", "ETCDCTL_KEY": "key"}[name]; ok {
				args = append(args, "--"+flag, strings.TrimPrefix(value, "https://"))
			}
		}
	}
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(ctx, e2e.Binary, append([]string{"snapshot", "--cluster=sandbox", "-o=json"}, args...)...)
	cmd.Env = slices.Concat(u.server.Env(), []string{"HOME=" + u.Path("home")}, env)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	_ = cmd.Run()
	if strings.Contains(stdout.String()+stderr.String(), s3server.SecretKey) {
		u.T.Errorf("the secret key is shown:\n%s%s", &stdout, &stderr)
	}
	return sandbox.Result{ExitCode: cmd.ProcessState.ExitCode(), Stdout: stdout.String(), Stderr: stderr.String()}
}

// behind returns a proxy for the server that lets intercept answer a request instead.
func (u s3User) behind(intercept func(http.ResponseWriter, *http.Request) bool) *httptest.Server {
	target, err := url.Parse(u.server.Endpoint)
	u.Must(err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	front := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !intercept(w, r) {
			proxy.ServeHTTP(w, r)
		}
	}))
	front.Config.ErrorLog = proxy.ErrorLog
	front.StartTLS()
	u.T.Cleanup(front.Close)
	return front
}

func (u s3User) trusting(front *httptest.Server) []string {
	path := u.Path("s3-ca.crt")
	u.Must(os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: front.Certificate().Raw}), 0o600))
	return []string{"AWS_ENDPOINT_URL_S3=" + front.URL, "AWS_CA_BUNDLE=" + path}
}

func (u s3User) objects() (keys []string) {
	for o := range u.server.Client.ListObjectsIter(u.Ctx, s3server.Bucket, minio.ListObjectsOptions{Recursive: true}) {
		u.Must(o.Err)
		if !strings.HasSuffix(o.Key, ".note") {
			keys = append(keys, o.Key)
		}
	}
	return keys
}

func startWithS3(t *testing.T) s3User {
	c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: e2e.With(e2e.FoundOnNode, e2e.WithoutSchedule)})
	server := s3server.Start(t)
	c.Healthy()
	// Enough for an upload of two parts, compressed or not.
	client, value := c.EtcdOf(), make([]byte, 1<<20)
	for i := range 10 {
		_, _ = rand.Read(value)
		_, err := client.Put(c.Ctx, fmt.Sprint("/large/", i), string(value))
		c.Must(err)
	}
	return s3User{c, server}
}

func TestSnapshotsInS3(t *testing.T) {
	u := startWithS3(t)
	recipient, identity := e2e.NewAgeKey(t)
	const prefix, ancient = "a b+c/é%", "_20200101T000000.000000Z.v1.db"
	store := u.server.URL(strings.ReplaceAll(prefix, "%", "%25"))
	foreign := []string{prefix + "/notes.txt", prefix + "/other" + ancient, prefix + "/below/sandbox" + ancient, prefix + "2/sandbox" + ancient}
	for _, key := range foreign {
		_, err := u.server.Client.PutObject(u.Ctx, s3server.Bucket, key, strings.NewReader("x"), 1, minio.PutObjectOptions{})
		u.Must(err)
	}
	var saved []string
	for _, flags := range [][]string{nil, {"--compress"}, {"--compress", "--recipient", recipient}} {
		location := e2e.Printed[e2e.SnapshotReport](u.Cluster, u.snapshot(u.Ctx, nil, append([]string{"save", "--keep=2", "--store", store}, flags...)...)).Location
		verified := e2e.Printed[e2e.SnapshotReport](u.Cluster, u.snapshot(u.Ctx, nil, "verify", "--store", store, "--identity", identity))
		if saved = append(saved, location); verified.Location != location || verified.Keys < 10 {
			t.Errorf("after saving %s the newest is %+v", location, verified)
		}
	}
	objects := u.objects()
	if len(objects) != len(foreign)+2 || slices.ContainsFunc(foreign, func(key string) bool { return !slices.Contains(objects, key) }) {
		t.Errorf("the bucket holds %q, want two snapshots beside %q", objects, foreign)
	}

	file := u.Path("credentials")
	list := func(content string) sandbox.Result {
		u.Must(os.WriteFile(file, []byte(content), 0o600))
		env := []string{"AWS_ACCESS_KEY_ID=", "AWS_SECRET_ACCESS_KEY=", "AWS_REGION=", "AWS_PROFILE=etcd", "AWS_SHARED_CREDENTIALS_FILE=" + file}
		return u.snapshot(u.Ctx, env, "list", "--store", store)
	}
	profile := fmt.Sprintf("[etcd]\nAWS_ACCESS_KEY_ID = %s\naws_secret_access_key = %s", s3server.AccessKey, s3server.SecretKey)
	e2e.Equal(t, "the store", e2e.SnapshotLocations(u.Cluster, list(profile)), saved[1:])
	u.Expect(list(profile+"-mistyped"), 1, "refused access", "check the credentials")
	u.Expect(list(s3server.SecretKey), 2, "cannot be parsed")
	u.Expect(list("[default]"), 2, "no S3 credentials", `profile "etcd"`)
	u.Expect(u.snapshot(u.Ctx, nil, "list", "--store", "s3://absent"), 1, `no bucket "absent"`)
}

func TestAFailedUploadPrunesNothing(t *testing.T) {
	u := startWithS3(t)
	save := func(ctx context.Context, env ...string) sandbox.Result {
		return u.snapshot(ctx, env, "save", "--keep=1", "--store", "s3://"+s3server.Bucket+"/etcd")
	}
	whole := u.behind(func(http.ResponseWriter, *http.Request) bool { return false })
	u.Must(save(u.Ctx, u.trusting(whole)...).Err())
	before := u.objects()
	e2e.Equal(t, "snapshots", len(before), 1)
	fails := func(result sandbox.Result, code int, words ...string) {
		t.Helper()
		u.Expect(result, code, words...)
		e2e.Equal(t, fmt.Sprintf("the bucket after %q", words), u.objects(), before)
	}
	fails(save(u.Ctx, "AWS_ENDPOINT_URL_S3="+whole.URL), 1, "unknown authority")
	fails(save(u.Ctx, "AWS_ACCESS_KEY_ID="+s3server.ReaderKey), 1, "refused access", "none was pruned")

	secondPart := func(r *http.Request) bool { return r.URL.Query().Get("partNumber") == "2" }
	cutting := u.behind(func(_ http.ResponseWriter, r *http.Request) bool {
		if secondPart(r) {
			panic(http.ErrAbortHandler)
		}
		return false
	})
	fails(save(u.Ctx, u.trusting(cutting)...), 1, "none was pruned")
	uploads, err := minio.Core{Client: u.server.Client}.ListMultipartUploads(u.Ctx, s3server.Bucket, "", "", "", "", 10)
	u.Must(err)
	e2e.Equal(t, "uploads left open", len(uploads.Uploads), 0)

	garbling := u.behind(func(w http.ResponseWriter, r *http.Request) bool {
		if r.Method == http.MethodGet {
			http.ServeContent(w, r, "", time.Now(), strings.NewReader("something else"))
		}
		return r.Method == http.MethodGet
	})
	fails(save(u.Ctx, u.trusting(garbling)...), 1, "read back differs")

	alive, kill := context.WithCancel(u.Ctx)
	defer kill()
	killing := u.behind(func(_ http.ResponseWriter, r *http.Request) bool {
		if secondPart(r) {
			kill()
			_, _ = io.Copy(io.Discard, r.Body)
			<-r.Context().Done()
		}
		return secondPart(r)
	})
	fails(save(alive, u.trusting(killing)...), -1)
}
