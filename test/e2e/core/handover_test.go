package core

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

func TestRestartsBySignalAreUnnoticed(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{Configure: e2e.FoundOnNode})
	c.Healthy()
	c.Unnoticed(func() {
		// The gateway prefers the leader, so each stop takes both leadership and the clients away.
		for range 4 {
			leader := c.Leader()
			c.Stop(leader)
			c.Must(leader.Start())
			c.Healthy()
		}
	})
	if history := c.Run("status", "--history"); !strings.Contains(history, "hand leadership to") {
		t.Errorf("the history has no hand-over:\n%s", history)
	}
}

func TestStuckClientsCannotBlockTheHandOver(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, HoldAt: api.StageScaleUp})
	c.Reach(api.StageScaleUp)
	cfg, err := c.ClientTLS()
	c.Must(err)
	cfg.ServerName, cfg.NextProtos = "127.0.0.1", []string{"h2"}
	dial := func() net.Conn {
		conn, err := c.Client().Dial(c.Ctx, "tcp", "10.77.0.5:2379")
		c.Must(err)
		t.Cleanup(func() { _ = conn.Close() })
		return conn
	}

	// This client asks for more than the connection can buffer, and then stops.
	client := c.EtcdOf()
	_, err = client.Put(c.Ctx, "/big", "small so far")
	c.Must(err)
	_, err = c.Client().Spawn(sandbox.Command{Name: "reader", Args: []string{e2e.Etcdctl, "watch", "/big", "--rev=1"}, Env: c.Client().Env()})
	c.Must(err)
	c.LogSays("reader", "small so far")
	reader, err := c.Process("reader")
	c.Must(err)
	c.Must(reader.Signal(syscall.SIGSTOP))
	for range 20 {
		_, err = client.Put(c.Ctx, "/big", strings.Repeat("x", 1<<20))
		c.Must(err)
	}

	c.Unnoticed(func() {
		dial()
		c.Must(tls.Client(dial(), cfg).HandshakeContext(c.Ctx))
		c.Must(c.Resume(c.Ctx))
		c.Exits(api.BootstrapName, 0)
	})
}

func TestGatewayLeavesAFailedMember(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*sandbox.Host) error{
		"killed": (*sandbox.Host).Kill, "frozen": (*sandbox.Host).Freeze, "partitioned": (*sandbox.Host).Partition,
	} {
		t.Run(name, func(t *testing.T) {
			c := e2e.Installed(t)
			client := c.EtcdOf()
			status, err := client.Status(c.Ctx, client.Endpoints()[0])
			c.Must(err)
			members := c.Healthy().Members
			used := members[slices.IndexFunc(members, func(m api.MemberStatus) bool { return uint64(m.ID) == status.Header.MemberId })]
			events := client.Watch(clientv3.WithRequireLeader(c.Ctx), "/key", clientv3.WithCreatedNotify())
			<-events

			c.Must(fail(c.Host(used.Name)))
			c.Eventually(func() error {
				_, err := client.Put(c.Ctx, "/key", "after")
				return err
			})
			// An error here is what makes kube-apiserver list everything again.
			if resp := <-events; resp.Err() != nil || len(resp.Events) == 0 {
				t.Errorf("the watch did not survive: %+v, %v", resp, resp.Err())
			}
			if why := map[string]string{"frozen": "which had stopped answering", "partitioned": "whose machine did not answer"}[name]; why != "" {
				c.HistoryHas("cut 1 client connection off " + used.Name + ", " + why)
			}
		})
	}
}

func TestGatewayRestartsFromWhatItRemembers(t *testing.T) {
	// The config has no address but the bootstrap host's, which is gone by the restart.
	c := e2e.Start(t, sandbox.Options{NoKube: true, Configure: e2e.WithoutAddresses})
	c.Seed()
	c.Exits(api.BootstrapName, 0)
	c.HasOnlyItsNodes()
	c.Must(errors.Join(c.Client().Kill(), c.Client().Start()))
	c.HasOnlyItsNodes()
}

func TestStatusCallsShareTheirReads(t *testing.T) {
	c := e2e.Installed(t)
	h, admin := c.Follower(), c.Admin()
	client := c.HTTPSClient(e2e.TLSConfig(t, filepath.Join(admin, "pki", "client.crt"), filepath.Join(admin, "pki", "client.key")))
	const callers = 1000
	count := func(outcome string) float64 {
		return c.Metric(h, `etcdpivot_status_requests_total{outcome="`+outcome+`"}`)
	}
	proofs, direct, began := c.Metric(h, "etcdpivot_freshness_proofs_total"), count("direct"), time.Now()

	var served, shed atomic.Int64
	var calling sync.WaitGroup
	for range callers {
		calling.Go(func() {
			for c.Ctx.Err() == nil {
				resp, err := client.Post(api.URL(h.Address(), 2382)+"/v1/status", "", nil)
				if err != nil {
					t.Error(err)
					return
				}
				_, _ = io.Copy(io.Discard, resp.Body)
				if resp.Body.Close(); resp.StatusCode == http.StatusOK {
					served.Add(1)
					return
				}
				seconds, err := strconv.Atoi(resp.Header.Get("Retry-After"))
				if shed.Add(1); resp.StatusCode != http.StatusTooManyRequests || err != nil {
					t.Errorf("%s, with Retry-After %q", resp.Status, resp.Header.Get("Retry-After"))
					return
				}
				time.Sleep(time.Duration(seconds) * time.Second)
			}
		})
	}
	calling.Wait()

	e2e.Equal(t, "calls served", served.Load(), callers)
	e2e.Equal(t, "calls counted as shed", count("shed"), float64(shed.Load()))
	// Without any caller, the loop, the gateway and the member's own timer ask for four proofs a second.
	seconds := time.Since(began).Seconds() + 1
	if proofs, direct = c.Metric(h, "etcdpivot_freshness_proofs_total")-proofs, count("direct")-direct; proofs > 20*seconds || direct > 10*seconds {
		t.Errorf("%d calls in %.0f s cost %v proofs and %v direct reads", callers, seconds, proofs, direct)
	}
	if lag := c.Metric(h, "etcdpivot_watch_lag_seconds"); lag <= 0 {
		t.Errorf("the watch lag is %v", lag)
	}
}
