package cli_test

import (
	"archive/tar"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestTheStarterConfigNeedsOnlyItsAddresses(t *testing.T) {
	s := newShell(t)
	starter, _ := s.run(0, "config init")
	s.write("cluster.yaml", starter)
	s.fails(2, "config validate --config cluster.yaml", `bootstrap.address: "FILL-IN" is not an IP address`, "nodes[2].address")
	var host int
	filled := regexp.MustCompile(`: FILL-IN`).ReplaceAllStringFunc(starter, func(string) string {
		host++
		return fmt.Sprint(": 10.0.0.", host)
	})
	uncommented := regexp.MustCompile(`(?m)^#(\w|  +\w+:)`).ReplaceAllString(filled, "$1")
	for _, config := range []string{filled, uncommented} {
		s.write("cluster.yaml", config)
		if stdout, stderr := s.run(0, "config validate --config cluster.yaml"); stdout != "The config is valid.\n" || stderr != "" {
			t.Errorf("it says %q and %q of\n%s", stdout, stderr, config)
		}
	}
	s.write("cluster.yaml", strings.Replace(filled, "address: 10.0.0.1", "", 1))
	s.fails(2, "config validate --config cluster.yaml", "bootstrap.address: is missing")
	s.run(0, "config validate --config cluster.yaml --running")
	// For a running cluster's config, render picks the founder.
	s.write("cluster.yaml", strings.Replace(filled, "address: 10.0.0.1", "", 1)+"resourceVersion: 7\n")
	s.run(0, "config validate --config cluster.yaml")
}

func TestOnlyAValueMustBeValidText(t *testing.T) {
	s := newShell(t)
	s.write("cluster.yaml", "# donn\xe9es\n"+s.config(false))
	s.run(0, "config validate --config cluster.yaml")
	s.write("cluster.yaml", "# donn\xe9es\npaths: {units: /unit\xe9s}\n"+s.config(false))
	s.fails(2, "config validate --config cluster.yaml", "cluster.yaml:2: paths.units: ", "save the file as UTF-8")
}

func TestARerunReportsThatNoFileChanged(t *testing.T) {
	s := newShell(t)
	s.write("cluster.yaml", s.config(false))
	must(t, os.Mkdir(filepath.Join(s.dir, "root"), 0o700))
	changes := func(command string, want bool) {
		t.Helper()
		stdout, _ := s.run(0, command+" -o json")
		var result struct{ Changed *bool }
		if err := json.Unmarshal([]byte(stdout), &result); err != nil || result.Changed == nil || *result.Changed != want {
			t.Errorf("%s should say changed: %t, and says %s (%v)", command, want, stdout, err)
		}
	}
	for _, c := range []struct{ command, file string }{
		{"render --config cluster.yaml --out prod", "prod/kubeadm-etcd.yaml"},
		{"install --assets prod/hosts/cp-1 --root root", "root/etc/kubernetes/manifests/etcdpivot-gateway.yaml"},
		{"image save --out image.tar", "image.tar"},
	} {
		changes(c.command, true)
		changes(c.command, false)
		s.write(c.file, "edited")
		changes(c.command, true)
	}
}

func TestEnvAndTheSupportArchiveWorkInAnOutage(t *testing.T) {
	s := rendered(t, false)
	if stdout, stderr := s.run(0, "env"); !strings.HasPrefix(stdout, "export ETCDCTL_ENDPOINTS='https://127.") || !strings.Contains(stderr, "bundle's config") {
		t.Errorf("env says\n%s%s", stdout, stderr)
	}
	s.run(1, "doctor --support-archive support.tar.gz")
	s.fails(2, "doctor --support-archive support.tar.gz", "exists already")
	file, err := os.Open(filepath.Join(s.dir, "support.tar.gz"))
	must(t, err)
	defer file.Close()
	plain, err := gzip.NewReader(file)
	must(t, err)
	var names []string
	archive := tar.NewReader(plain)
	for header, err := archive.Next(); err == nil; header, err = archive.Next() {
		names = append(names, filepath.Base(header.Name))
	}
	if !slices.Contains(names, "status.error.txt") || !slices.Contains(names, "bundle-config.json") {
		t.Errorf("it holds %q", names)
	}
}
