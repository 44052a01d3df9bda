package rollout

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/render"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const (
	timeout = 40 * time.Second
	// moment is a few looks long. Time in these tests is simulated.
	moment = 300 * time.Millisecond
)

var first, second = render.NodeNames[0], render.NodeNames[1]

// host is a bundle and a manifest directory. The test plays the kubelet and the leader.
type host struct {
	t         *testing.T
	bundle    bundle.Dir
	manifests string
	config    atomic.Pointer[api.Cluster]
	// running is the pod whose agent runs, and answers /readyz.
	running atomic.Pointer[pod]
}

// pod is a process with a Slot, and is its own agent.
type pod struct {
	*Slot
	host    *host
	unready atomic.Bool
	// lingers holds up the agent's stop.
	lingers sync.WaitGroup
	stop    func()
	ended   atomic.Bool
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// onHost runs a story that begins with one pod, as install leaves it.
func onHost(t *testing.T, story func(t *testing.T, h *host, old *pod)) {
	h := &host{manifests: t.TempDir()}
	health := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if p := h.running.Load(); p == nil || p.unready.Load() {
			w.Header().Set(CauseHeader, "no quorum")
			http.Error(w, "no quorum; set the data aside", http.StatusServiceUnavailable)
		}
	}))
	defer health.Close()
	cfg, err := api.Read(strings.NewReader(fmt.Sprintf(`apiVersion: etcdpivot.io/v1alpha1
kind: Cluster
name: prod
bootstrap: {node: cp-1}
nodes: [{name: cp-1, address: 10.0.0.11}]
rolloutTimeout: %s
ports: {metrics: %d}
`, timeout, health.Listener.Addr().(*net.TCPAddr).Port)), "cluster.yaml", api.ForInstall)
	check(t, err)
	out := render.Out(t.TempDir())
	check(t, out.All(cfg))
	h.bundle = out.Host("cp-1")
	h.config.Store(cfg)
	check(t, render.WriteNodePod(h.manifests+"/"+first+".yaml", cfg, "cp-1", first))
	synctest.Test(t, func(t *testing.T) {
		h.t = t
		story(t, h, h.start(first, h.revision()))
	})
}

func (h *host) revision() string { return state.PodConfigOf(h.config.Load()).Revision() }

func (h *host) apply(image string) {
	cfg := *h.config.Load()
	cfg.Image, cfg.ResourceVersion = image, cfg.ResourceVersion+1
	h.config.Store(&cfg)
}

func (h *host) start(name, revision string) *pod {
	p := &pod{Slot: &Slot{Name: name, Revision: revision, Bundle: h.bundle, Manifests: h.manifests}, host: h}
	ctx, cancel := context.WithCancel(h.t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		defer p.ended.Store(true)
		if err := p.Slot.Run(ctx, func() (Agent, error) { return p, nil }); err != nil {
			h.t.Errorf("%s failed: %v", name, err)
		}
	})
	p.stop = func() {
		cancel()
		running.Wait()
	}
	h.t.Cleanup(p.stop)
	time.Sleep(moment)
	return p
}

func (p *pod) Run(ctx context.Context) error {
	if !p.host.running.CompareAndSwap(nil, p) {
		p.host.t.Error("two agents run at once")
	}
	defer p.host.running.Store(nil)
	<-ctx.Done()
	p.lingers.Wait()
	return ctx.Err()
}

func (p *pod) State() state.ClusterState { return state.ClusterState{Config: *p.host.config.Load()} }

// prepare asks for a pod of that image, which nothing starts.
func (h *host) prepare(old *pod, image string) {
	h.t.Helper()
	h.apply(image)
	check(h.t, old.Prepare(h.config.Load(), "cp-1"))
}

// try returns a new pod that has just begun its trial.
func (h *host) try(old *pod, image string) *pod {
	h.t.Helper()
	h.prepare(old, image)
	next := h.start(old.other(), h.revision())
	h.wantRunning(old, first, second)
	check(h.t, old.Switch())
	time.Sleep(moment)
	h.wantRunning(next, first, second)
	return next
}

func (h *host) wantRunning(p *pod, manifests ...string) {
	h.t.Helper()
	synctest.Wait()
	if h.running.Load() != p {
		h.t.Fatalf("%s runs no agent; the record is %+v", p.Name, p.read())
	}
	entries, err := os.ReadDir(h.manifests)
	check(h.t, err)
	var got []string
	for _, e := range entries {
		got = append(got, strings.TrimSuffix(e.Name(), ".yaml"))
	}
	if slices.Sort(got); !slices.Equal(got, manifests) {
		h.t.Fatalf("the manifests are %q, want %q", got, manifests)
	}
}

// wantGivenUp checks that old has the host to itself again, and reports why.
func (h *host) wantGivenUp(old *pod, words string) {
	h.t.Helper()
	h.wantRunning(old, old.Name)
	if s := old.Report(); !strings.Contains(s.Failure, words) || s.FailedAt != h.config.Load().ResourceVersion || s.Candidate != "" || s.Switching {
		h.t.Fatalf("the state is %+v, want the failure %q", s, words)
	}
}
