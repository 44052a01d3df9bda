package cli_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"
)

const (
	listedSnapshot = "prod_20200101T000000.000000Z.v1.db"
	listing        = `<ListBucketResult><Contents><Key>` + listedSnapshot + `</Key><Size>1</Size></Contents></ListBucketResult>`
)

func TestTheBucketCanGoInTheHostName(t *testing.T) {
	// As a proxy, the server sees a host name that needs no DNS.
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Host != "backups.s3.example.test" || r.URL.Path != "/" {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		fmt.Fprint(w, listing)
	}))
	defer server.Close()
	s := newShell(t)
	s.env = []string{"HTTP_PROXY=" + server.URL, "AWS_ACCESS_KEY_ID=id", "AWS_SECRET_ACCESS_KEY=secret", "AWS_EC2_METADATA_DISABLED=true"}
	const query = "?endpoint=http://s3.example.test&region=eu-1"
	s.fails(1, "snapshot list --store s3://backups"+query, "answered 400")
	stdout, _ := s.run(0, "snapshot list --store s3://backups"+query+"&addressing=virtual")
	says(t, stdout, "s3://backups/"+listedSnapshot+query+"&addressing=virtual\n")
}

// isolated reports whether the test has a network of its own, with only loopback. If not, it runs the test again in one.
func isolated(t *testing.T) bool {
	const mark = "ETCDPIVOT_TEST_ISOLATED"
	if os.Getenv(mark) != "" {
		loopback, err := netlink.LinkByName("lo")
		must(t, err)
		must(t, netlink.LinkSetUp(loopback))
		return true
	}
	var output strings.Builder
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), mark+"=1"), &output, &output
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	if os.Geteuid() != 0 {
		cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	err := cmd.Start()
	if err != nil && os.Getenv("ETCDPIVOT_REQUIRE_SANDBOX") == "" {
		t.Skipf("this machine gives no network namespace: %v", err)
	}
	if must(t, err); cmd.Wait() != nil {
		t.Error(&output)
	}
	return false
}

// mockCloud hands out keys named after their source, and lists its bucket with the last such key as the cluster's name.
func mockCloud(t *testing.T, metadataCalls *atomic.Int32) string {
	keys := func(w http.ResponseWriter, id string) {
		fmt.Fprintf(w, `{"Code": "Success", "AccessKeyId": %q, "SecretAccessKey": "secret", "Token": "session", "Expiration": "2999-01-01T00:00:00Z"}`, id)
	}
	const roles = "/latest/meta-data/iam/security-credentials/"
	mux := http.NewServeMux()
	mux.HandleFunc("PUT /latest/api/token", func(w http.ResponseWriter, _ *http.Request) {
		metadataCalls.Add(1)
		fmt.Fprint(w, "token")
	})
	mux.HandleFunc("GET "+roles+"{$}", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "node") })
	mux.HandleFunc("GET "+roles+"node", func(w http.ResponseWriter, _ *http.Request) { keys(w, "instance") })
	mux.HandleFunc("GET /task", func(w http.ResponseWriter, _ *http.Request) { keys(w, "container") })
	mux.HandleFunc("POST /{$}", func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("WebIdentityToken") != "signed" {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		fmt.Fprintf(w, `<AssumeRoleWithWebIdentityResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/"><AssumeRoleWithWebIdentityResult><Credentials>
<AccessKeyId>%s</AccessKeyId><SecretAccessKey>secret</SecretAccessKey><SessionToken>session</SessionToken><Expiration>2999-01-01T00:00:00Z</Expiration>
</Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>`, r.FormValue("RoleArn"))
	})
	mux.HandleFunc("GET /backups/", func(w http.ResponseWriter, r *http.Request) {
		_, scope, _ := strings.Cut(r.Header.Get("Authorization"), "Credential=")
		id, _, _ := strings.Cut(scope, "/")
		fmt.Fprint(w, strings.Replace(listing, "prod", id, 1))
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.URL
}

func TestS3CredentialsComeFromARoleWhenThereAreNoKeys(t *testing.T) {
	if !isolated(t) {
		return
	}
	var metadataCalls atomic.Int32
	s, cloud := newShell(t), mockCloud(t, &metadataCalls)
	s.write("token", "signed")
	s.write("forged", "unsigned")
	s.write(".aws/credentials", "[keys]\naws_access_key_id = static\naws_secret_access_key = secret\n[role]\nrole_arn = profile-role\nweb_identity_token_file = "+filepath.Join(s.dir, "token"))
	with := func(env string) *shell {
		s.env = append([]string{
			"HOME=" + s.dir, "AWS_REGION=eu-1", "AWS_ENDPOINT_URL_S3=" + cloud, "AWS_ENDPOINT_URL_STS=" + cloud, "AWS_EC2_METADATA_SERVICE_ENDPOINT=" + cloud + "/",
		}, strings.Fields(env)...)
		return s
	}
	const list = "snapshot list --store s3://backups"
	for id, env := range map[string]string{
		"static":       "AWS_PROFILE=keys",
		"profile-role": "AWS_PROFILE=role",
		"pod-role":     "AWS_ROLE_ARN=pod-role AWS_WEB_IDENTITY_TOKEN_FILE=token AWS_EC2_METADATA_DISABLED=true",
		"container":    "AWS_CONTAINER_CREDENTIALS_FULL_URI=" + cloud + "/task",
		"instance":     "",
	} {
		stdout, _ := with(env).run(0, list)
		says(t, stdout, "s3://backups/"+id+"_")
	}
	with("AWS_EC2_METADATA_DISABLED=true").fails(2, list, "no S3 credentials")
	with("AWS_PROFILE=mistyped").fails(2, list, "no S3 credentials", `profile "mistyped"`)
	with("AWS_ROLE_ARN=pod-role AWS_WEB_IDENTITY_TOKEN_FILE=forged").fails(1, list, "web identity")
	with("AWS_EC2_METADATA_SERVICE_ENDPOINT="+cloud+"/no-role").fails(2, list, "no S3 credentials", "instance metadata")
	if calls := metadataCalls.Load(); calls != 1 {
		t.Errorf("the metadata service was asked %d times, want only the once that there was nothing else", calls)
	}
}
