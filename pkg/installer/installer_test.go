//go:build linux

package installer_test

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/installer"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// reservePort holds a port on 127.0.0.1, which leaves it free on the other loopback addresses.
func reservePort(t *testing.T) uint16 {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { l.Close() })
	return netip.MustParseAddrPort(l.Addr().String()).Port()
}

func config(t *testing.T, name string) *api.Cluster {
	cfg := &api.Cluster{Name: name, Nodes: []api.Node{{Name: "cp-1", Address: netip.MustParseAddr("127.0.0.3")}}}
	cfg.Bootstrap.Address, cfg.Publish.Enabled, cfg.Storage.DataDir = netip.MustParseAddr("127.0.0.2"), new(false), filepath.Join(t.TempDir(), "data")
	cfg.Ports = api.Ports{Client: reservePort(t), Peer: reservePort(t), Metrics: reservePort(t), Agent: reservePort(t), Gateway: reservePort(t)}
	return cfg
}

func render(t *testing.T, name string) installer.Rendered {
	rendered, err := installer.Render(t.Context(), installer.RenderOptions{Config: config(t, name), Dir: t.TempDir()})
	must(t, err)
	return rendered
}

func connect(t *testing.T, opts installer.ClientOptions) *installer.Client {
	client, err := installer.NewClient(t.Context(), opts)
	must(t, err)
	t.Cleanup(client.Close)
	return client
}

// isOnly fails the test unless err is of that kind, and of no other.
func isOnly(t *testing.T, what string, err, want error) {
	t.Helper()
	for _, kind := range []error{installer.ErrInvalid, installer.ErrRefused, installer.ErrTimeout, installer.ErrRolledBack, context.Canceled} {
		if got := errors.Is(err, kind); got != errors.Is(want, kind) {
			t.Errorf("%s: errors.Is(%v, %v) is %t", what, err, kind, got)
		}
	}
}

func errorOf[T any](_ T, err error) error { return err }

func TestRenderNamesWhatItWroteAndLeavesTheConfigAlone(t *testing.T) {
	cfg := config(t, "prod")
	rendered, err := installer.Render(t.Context(), installer.RenderOptions{Config: cfg, Dir: t.TempDir()})
	must(t, err)
	for _, path := range append(rendered.Manifests, rendered.Admin, rendered.Kubeadm, rendered.Host("cp-1"), rendered.Host(api.BootstrapName)) {
		must(t, errorOf(os.Stat(path)))
	}
	if cfg.Image != "" || cfg.Kind != "" {
		t.Errorf("the caller's config was given defaults: %+v", cfg)
	}
}

func TestABadConfigNamesItsFieldAndWritesNothing(t *testing.T) {
	cfg, dir := config(t, "prod"), filepath.Join(t.TempDir(), "out")
	cfg.Nodes[0].Address = cfg.Bootstrap.Address
	_, err := installer.Render(t.Context(), installer.RenderOptions{Config: cfg, Dir: dir})
	isOnly(t, "Render", err, installer.ErrInvalid)
	if problems, _ := errors.AsType[api.Problems](err); len(problems) != 1 || problems[0].Field != "nodes[0].address" || problems[0].Line != 0 {
		t.Errorf("got %#v", problems)
	}
	if _, err := os.Stat(dir); err == nil {
		t.Error("the directory was written")
	}
}

func TestErrorsCanBeToldApart(t *testing.T) {
	ctx, prod, other, root := t.Context(), render(t, "prod"), render(t, "other"), t.TempDir()
	client := connect(t, installer.ClientOptions{Assets: prod.Admin})
	expired, cancel := context.WithTimeoutCause(ctx, 0, errors.New("a cause of the caller's own"))
	defer cancel()
	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	install := func(ctx context.Context, assets string) error {
		return errorOf(installer.Install(ctx, installer.InstallOptions{Assets: assets, Root: root}))
	}
	must(t, install(ctx, prod.Host("cp-1")))

	isOnly(t, "no config", errorOf(installer.Render(ctx, installer.RenderOptions{Dir: root})), installer.ErrInvalid)
	isOnly(t, "no bundle", errorOf(installer.NewClient(ctx, installer.ClientOptions{Assets: root})), installer.ErrInvalid)
	isOnly(t, "a URL to join", errorOf(installer.NewClient(ctx, installer.ClientOptions{Assets: prod.Admin, Join: []string{"https://127.0.0.3"}})), installer.ErrInvalid)
	isOnly(t, "an unknown stage", errorOf(client.WaitForStage(ctx, "Done")), installer.ErrInvalid)
	isOnly(t, "no condition", errorOf(client.WaitForCondition(ctx, "")), installer.ErrInvalid)
	isOnly(t, "installing the admin bundle", install(ctx, prod.Admin), installer.ErrInvalid)
	isOnly(t, "bootstrapping a node", installer.Bootstrap(ctx, installer.BootstrapOptions{Assets: prod.Host("cp-1")}), installer.ErrInvalid)
	isOnly(t, "installing over another cluster", install(ctx, other.Host("cp-1")), installer.ErrRefused)
	isOnly(t, "rendering over another cluster", errorOf(installer.Render(ctx, installer.RenderOptions{Config: config(t, "other"), Dir: filepath.Dir(prod.Admin)})), installer.ErrRefused)
	isOnly(t, "a wait past its deadline", errorOf(client.WaitForStage(expired, api.StageComplete)), installer.ErrTimeout)
	isOnly(t, "a cancelled install", install(cancelled, prod.Host("cp-1")), context.Canceled)
}

// This test binary is a program that imports the package, so it also runs the member.
func TestACancelledBootstrapStopsItsMemberAndCanBeRepeated(t *testing.T) {
	rendered := render(t, "prod")
	client := connect(t, installer.ClientOptions{Assets: rendered.Admin})
	var clusters []api.ID
	for range 2 {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		var stages []api.Stage
		ended := make(chan error, 1)
		go func() {
			defer cancel()
			ended <- installer.Bootstrap(ctx, installer.BootstrapOptions{
				Assets: rendered.Host(api.BootstrapName), Log: t.Output(), Progress: func(s api.Stage, _ string) { stages = append(stages, s) },
			})
		}()
		status, err := client.WaitForCondition(ctx, api.ConditionAvailable)
		cancel()
		isOnly(t, "Bootstrap", <-ended, context.Canceled)
		must(t, err)
		if len(stages) == 0 || stages[0] != api.StageStartBootstrap {
			t.Errorf("Progress was told %v", stages)
		}
		clusters = append(clusters, status.ClusterID)
	}
	if clusters[0] == 0 || clusters[0] != clusters[1] {
		t.Errorf("the two runs served the clusters %v", clusters)
	}
}
