package agentapi

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

func TestWritesAreHeldDuringATransferAndReleasedOnlyIfItFails(t *testing.T) {
	refused := errors.New("refused")
	for _, c := range []struct {
		name             string
		slowLeader       bool
		holdErr, moveErr error
		want             []string
	}{
		{name: "all goes well", want: []string{"hold", "hold", "transfer"}},
		{name: "the transfer fails", moveErr: refused, want: []string{"hold", "hold", "transfer", "release", "release"}},
		{name: "a hold fails", holdErr: refused, want: []string{"hold", "hold", "release", "release"}},
		{name: "a hold fails under a slow leader", slowLeader: true, holdErr: refused, want: []string{"hold", "hold", "transfer"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			var mu sync.Mutex
			var calls []string
			note := func(call string, err error) error {
				mu.Lock()
				defer mu.Unlock()
				calls = append(calls, call)
				return err
			}
			agent := func(holdErr error) rpc.Conn {
				mux := http.NewServeMux()
				Hold.Accept(mux, func(_ context.Context, r state.HoldRequest) error {
					if r.Value {
						return note("hold", holdErr)
					}
					return note("release", nil)
				})
				server := httptest.NewServer(mux)
				t.Cleanup(server.Close)
				return rpc.Conn{Transport: server.Client().Transport, URL: server.URL}
			}
			hold := WriteHold{Hosts: []rpc.Conn{agent(nil), agent(c.holdErr)}, SlowLeader: c.slowLeader}
			err := hold.During(t.Context(), func() error { return note("transfer", c.moveErr) })
			if !slices.Equal(calls, c.want) || (err != nil) != slices.Contains(c.want, "release") {
				t.Errorf("the calls are %v and the error is %v; want %v", calls, err, c.want)
			}
		})
	}
}
