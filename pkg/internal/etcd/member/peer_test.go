package member

import (
	"net"
	"testing"
	"testing/synctest"
	"time"

	"go.etcd.io/etcd/server/v3/etcdserver/api/rafthttp"
)

// The second write stands for TLS's closing alert, which the removal of a member waits for.
func TestOnlyOneWriteWaitsForAPeerThatReadsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		defer far.Close()
		began := time.Now()
		for range 2 {
			if _, err := (deadlineConn{near}).Write([]byte("x")); err == nil {
				t.Fatal("a write that nobody read has succeeded")
			}
		}
		if waited := time.Since(began); waited != rafthttp.ConnWriteTimeout {
			t.Errorf("the writes waited for %s, want %s", waited, rafthttp.ConnWriteTimeout)
		}
	})
}
