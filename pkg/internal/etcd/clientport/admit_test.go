package clientport

import (
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

func TestARangeIsNamedByWhatAllItsKeysShare(t *testing.T) {
	for _, c := range []struct{ key, end, want string }{
		{"/registry/pods/a/web", "", "/registry/pods/a/web"},
		{"/registry/pods/", "/registry/pods0", "/registry/pods/"},
		{"/registry/pods/a/web\x00", "/registry/pods0", "/registry/pods/"},
		{"/registry/events/", "/registry/secrets/b", "/registry/"},
		{"/registry/events/", "\x00", ""},
		{"", "a", ""},
	} {
		if got := keyOf(&pb.RangeRequest{Key: []byte(c.key), RangeEnd: []byte(c.end)}); string(got) != c.want {
			t.Errorf("from %q to %q is named %q, want %q", c.key, c.end, got, c.want)
		}
	}
}
