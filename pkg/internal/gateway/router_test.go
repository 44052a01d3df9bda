package gateway

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state/timing"
)

func TestLocalMemberIsPreferredAndThenTheLeaderUnlessTheyAreSlow(t *testing.T) {
	local, leader, follower := &target{local: true}, &target{leads: true}, &target{}
	r := &router{targets: map[netip.Addr]*target{}}
	order := []*target{local, leader, follower, {local: true, slow: true}, {leads: true, slow: true}}
	for i, target := range order {
		r.targets[netip.AddrFrom4([4]byte{127, 0, 0, byte(i + 1)})] = target
	}
	for i, want := range order {
		if r.best() != want {
			t.Errorf("choice %d is %+v", i+1, r.best())
		}
		want.failure = errNoAnswer
	}
	if r.best() != nil {
		t.Error("a member that is not usable was chosen")
	}
}

func TestConnectionWaitsForAMember(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		member := &target{failure: errLeaderless, session: newSession(t.Context())}
		r := &router{targets: map[netip.Addr]*target{{}: member}}
		time.AfterFunc(5*time.Second, func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			member.failure = nil
			r.changed.Notify()
		})
		began := time.Now()
		if got, _, _ := r.pick(t.Context()); got != member || time.Since(began) != 5*time.Second {
			t.Errorf("got %+v after %s", got, time.Since(began))
		}
	})
}

func TestConnectionMakesDoWithABusyMember(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		busy := &target{failure: errBehind, session: newSession(t.Context())}
		r := &router{targets: map[netip.Addr]*target{{}: busy}, timing: timing.Of("")}
		began := time.Now()
		if got, _, _ := r.pick(t.Context()); got != busy || time.Since(began) != 2*time.Second {
			t.Errorf("got %+v after %s", got, time.Since(began))
		}
	})
}

func TestPlainHTTPIsToldToUseTLS(t *testing.T) {
	client, gateway := net.Pipe()
	go func() {
		defer gateway.Close()
		_, _ = readHello(gateway)
	}()
	_, _ = io.WriteString(client, "GET /")
	if reply, _ := io.ReadAll(client); !strings.Contains(string(reply), "use https://") {
		t.Errorf("got %q", reply)
	}
}

func TestDamagedRouteIsReadFromItsCopyButANewerOneIsRefused(t *testing.T) {
	dir, kept := bundle.Dir(t.TempDir()), state.Route{Cluster: state.Identity{Lineage: 1, ID: 1}}
	if err := errors.Join(dir.RouteCopyFile().Write(kept), os.WriteFile(string(dir.RouteFile()), []byte("{"), 0o600)); err != nil {
		t.Fatal(err)
	}
	if route, err := readRoute(dir); err != nil || route.Cluster != kept.Cluster {
		t.Errorf("damaged: %+v, %v", route, err)
	}
	if err := os.WriteFile(string(dir.RouteFile()), []byte(`{"format": 99}`), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := readRoute(dir); !errors.Is(err, state.ErrNewer) {
		t.Errorf("newer: %v", err)
	}
}
