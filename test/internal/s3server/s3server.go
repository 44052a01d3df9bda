// Package s3server runs a real S3 server, SeaweedFS, for the length of a test.
package s3server

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/programs"
)

// What every server starts with.
const (
	Bucket    = "backups"
	AccessKey = "writer"
	// ReaderKey may only list and get. It has the same secret.
	ReaderKey = "reader"
	SecretKey = "a-secret/for+tests"
)

const (
	identities = `{"identities": [
  {"name": "writer", "credentials": [{"accessKey": %[1]q, "secretKey": %[3]q}], "actions": ["Admin", "Read", "List", "Write"]},
  {"name": "reader", "credentials": [{"accessKey": %[2]q, "secretKey": %[3]q}], "actions": ["Read", "List"]}]}`
	region = "us-east-1"
	// patience only ends a start that hangs.
	patience = 3 * time.Minute
)

// Server has one empty bucket.
type Server struct {
	// Endpoint is its http:// URL.
	Endpoint string
	// Client has every right, and works from the test's own process.
	Client *minio.Client
}

// URL is the store under that prefix. It names the endpoint.
func (s *Server) URL(prefix string) string {
	return "s3://" + Bucket + "/" + prefix + "?endpoint=" + s.Endpoint
}

// Env lists the NAME=value settings with which a program uses this server, whatever else it inherits.
func (s *Server) Env() []string {
	return []string{
		"AWS_ACCESS_KEY_ID=" + AccessKey, "AWS_SECRET_ACCESS_KEY=" + SecretKey, "AWS_SESSION_TOKEN=",
		"AWS_REGION=" + region, "AWS_ENDPOINT_URL_S3=" + s.Endpoint,
		// A test that takes the keys away must not find the role of the machine that it runs on.
		"AWS_EC2_METADATA_DISABLED=true", "AWS_WEB_IDENTITY_TOKEN_FILE=", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI=", "AWS_CONTAINER_CREDENTIALS_FULL_URI=",
	}
}

type dialer func(ctx context.Context, network, address string) (net.Conn, error)

// launcher starts a program, and returns how to wait for it and how to end it.
type launcher func(args []string, log *os.File) (wait, kill func(), err error)

// Start runs a server on this machine's loopback.
func Start(t testing.TB) *Server {
	t.Helper()
	return start(t, netip.MustParseAddr("127.0.0.1"), new(net.Dialer).DialContext, func(args []string, log *os.File) (wait, kill func(), err error) {
		cmd := exec.Command(args[0], args[1:]...)
		cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = filepath.Dir(log.Name()), []string{}, log, log
		cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		return func() { _ = cmd.Wait() }, func() { _ = cmd.Process.Kill() }, cmd.Start()
	})
}

// StartOn runs a server on a sandbox host's address, which the other hosts reach and nothing outside does.
func StartOn(t testing.TB, h *sandbox.Host) *Server {
	t.Helper()
	return start(t, h.Address(), h.Dial, func(args []string, log *os.File) (wait, kill func(), err error) {
		p, err := h.Spawn(sandbox.Command{Args: args, Stdout: log, Stderr: log})
		return func() { _, _ = p.Wait(context.Background()) }, func() { _ = p.Kill() }, err
	})
}

func start(t testing.TB, addr netip.Addr, dial dialer, launch launcher) *Server {
	t.Helper()
	find := exec.Command(filepath.Join(programs.Root(), "hack", "tool.sh"), "weed")
	find.Stderr = os.Stderr
	weed, err := find.Output()
	if err != nil {
		t.Fatalf("finding SeaweedFS: %v", err)
	}
	for {
		dir := t.TempDir()
		server, err := attempt(t, strings.TrimSpace(string(weed)), dir, addr, dial, launch)
		if err == nil {
			return server
		}
		// Another program may take a port between its being found free and its being bound.
		if log, _ := os.ReadFile(filepath.Join(dir, "log")); !strings.Contains(string(log), "address already in use") {
			t.Fatalf("starting SeaweedFS: %v\n%s", err, log)
		}
	}
}

func attempt(t testing.TB, weed, dir string, addr netip.Addr, dial dialer, launch launcher) (*Server, error) {
	config := filepath.Join(dir, "s3.json")
	if err := os.WriteFile(config, fmt.Appendf(nil, identities, AccessKey, ReaderKey, SecretKey), 0o600); err != nil {
		return nil, err
	}
	args := []string{
		weed, "-logtostderr", "server", "-dir=" + dir, "-master.telemetry=false",
		"-ip=" + addr.String(), "-ip.bind=" + addr.String(), "-s3.ip.bind=" + addr.String(),
		"-master.peers=none", "-master.volumeSizeLimitMB=256", "-volume.max=100", "-volume.minFreeSpace=0",
		"-s3", "-s3.config=" + config, "-s3.port.iceberg=0",
	}
	flags := []string{"s3.port", "s3.port.grpc", "master.port", "master.port.grpc", "volume.port", "volume.port.grpc", "filer.port", "filer.port.grpc"}
	ports, err := freePorts(len(flags))
	if err != nil {
		return nil, err
	}
	for i, flag := range flags {
		args = append(args, fmt.Sprintf("-%s=%d", flag, ports[i]))
	}
	log, err := os.Create(filepath.Join(dir, "log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	wait, kill, err := launch(args, log)
	if err != nil {
		return nil, err
	}
	running, exited := context.WithCancel(context.Background())
	go func() {
		wait()
		exited()
	}()
	t.Cleanup(func() {
		kill()
		<-running.Done()
		removeSockets(ports)
	})

	host := netip.AddrPortFrom(addr, ports[0]).String()
	client, err := minio.New(host, &minio.Options{
		Creds: credentials.NewStaticV4(AccessKey, SecretKey, ""), Region: region, MaxRetries: 1,
		Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true},
	})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(running, patience)
	defer cancel()
	for err = storeSomething(ctx, client); err != nil && ctx.Err() == nil; err = storeSomething(ctx, client) {
		time.Sleep(100 * time.Millisecond)
	}
	return &Server{Endpoint: "http://" + host, Client: client}, err
}

// storeSomething is the test of readiness, since the port answers before there is a volume to write to.
func storeSomething(ctx context.Context, client *minio.Client) error {
	if err := client.MakeBucket(ctx, Bucket, minio.MakeBucketOptions{}); err != nil && minio.ToErrorResponse(err).StatusCode != http.StatusConflict {
		return err
	}
	const name, size = "ready", 1 << 16
	if _, err := client.PutObject(ctx, Bucket, name, strings.NewReader(strings.Repeat("x", size)), size, minio.PutObjectOptions{}); err != nil {
		return err
	}
	return client.RemoveObject(ctx, Bucket, name, minio.RemoveObjectOptions{})
}

// freePorts is needed in a sandbox too: the server names sockets in /tmp after its ports.
func freePorts(count int) (ports []uint16, err error) {
	for range count {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer l.Close()
		ports = append(ports, netip.MustParseAddrPort(l.Addr().String()).Port())
	}
	return ports, nil
}

func removeSockets(ports []uint16) {
	for _, port := range ports {
		sockets, _ := filepath.Glob(fmt.Sprintf("/tmp/seaweedfs-*-%d.sock", port))
		for _, socket := range sockets {
			_ = os.Remove(socket)
		}
	}
}
