package service

import (
	"io/fs"
	"slices"
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func TestFlagsAreReadAsEtcdReadsThem(t *testing.T) {
	files := func(path string) ([]byte, error) {
		if path != "etcd.yaml" {
			return nil, fs.ErrNotExist
		}
		return []byte("\ufeffname: file\r\ncipher-suites: [a, b]\r\npeer-transport-security:\r\n  cert-file: p.crt\r\nclient-transport-security: {cert-file: c.crt}\r\n"), nil
	}
	environment := []string{"HOME=/root", "ETCD_NAME=environment", "ETCD_DATA_DIR=/a=b"}
	for _, tc := range []struct{ command, flag, want string }{
		{"etcd", "name", "environment"},
		{"etcd", "data-dir", "/a=b"},
		{"etcd --name=first -name second", "name", "second"},
		{"etcd --client-cert-auth --name x", "client-cert-auth", "true"},
		{"etcd --name x --config-file etcd.yaml", "name", "file"},
		{"etcd --config-file etcd.yaml", "data-dir", ""},
		{"etcd --config-file etcd.yaml", "cipher-suites", "a,b"},
		{"etcd --config-file etcd.yaml", "cert-file", "c.crt"},
		{"etcd --config-file etcd.yaml", "peer-cert-file", "p.crt"},
		{"etcd --config-file absent.yaml", "name", ""},
	} {
		if got := ReadFlags(strings.Fields(tc.command), environment, files).Get(tc.flag); got != tc.want {
			t.Errorf("%q has --%s=%q, want %q", tc.command, tc.flag, got, tc.want)
		}
	}
}

func TestAFlagIsSetInItsPlace(t *testing.T) {
	got := WithFlags(strings.Fields("server --a 1 --b=2 --c 3 --a=4"), state.Flags{{Name: "a", Value: "x y"}, {Name: "c", Value: "3"}, {Name: "d", Value: "5"}})
	if want := []string{"server", "--a=x y", "--b=2", "--c", "3", "--a=x y", "--d=5"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
