package clientport

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"

	"github.com/etcdpivot/etcdpivot/pkg/internal/state/timing"
)

type silentStream struct{ grpc.ServerStream }

func (silentStream) RecvMsg(any) error { return nil }

func TestANewStreamOutlastsAnElection(t *testing.T) {
	profile := timing.Profile{Heartbeat: 100 * time.Millisecond, Election: time.Second}
	for name, c := range map[string]struct {
		election, waits time.Duration
		open            bool
		want            error
	}{
		"there is a leader":        {},
		"one is elected":           {election: time.Second, waits: time.Second},
		"none is elected":          {election: time.Hour, waits: 3 * time.Second, want: rpctypes.ErrGRPCNoLeader},
		"etcd ends an open stream": {election: time.Second, open: true, want: rpctypes.ErrGRPCNoLeader},
	} {
		synctest.Test(t, func(t *testing.T) {
			began, s := time.Now(), &longStream{ServerStream: silentStream{}, ctx: t.Context()}
			hasLeader := func() bool { return time.Since(began) >= c.election }
			err := s.outlastElection(profile, hasLeader, func() error {
				if c.open {
					check(t, s.RecvMsg(nil))
				}
				if !hasLeader() {
					return rpctypes.ErrGRPCNoLeader
				}
				return nil
			})
			if !errors.Is(err, c.want) || time.Since(began) != c.waits {
				t.Errorf("if %s, it ends with %v after %s, want %v after %s", name, err, time.Since(began), c.want, c.waits)
			}
		})
	}
}
