package installer

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/remote"
	"github.com/etcdpivot/etcdpivot/pkg/internal/agent"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/server"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/logsink"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/progress"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/self"
)

// BootstrapOptions say how the bootstrap member runs.
type BootstrapOptions struct {
	// Assets is the bootstrap host's bundle. The default is api.DefaultAssets.
	Assets string
	// DataDir overrides storage.dataDir.
	DataDir string
	// Kubeconfig overrides publish.kubeconfig. The file may appear later.
	Kubeconfig string
	// Join names hosts of the cluster by address or DNS name, if the config has no address for them.
	Join []string
	// Log receives etcd's log. The default is os.Stderr. etcdpivot's own log goes to klog.
	Log io.Writer
	// Progress, if set, is called several times a second, whether or not anything has changed. Calls never overlap.
	// There is none if this host has already recorded the removal, because then nothing is left to do.
	Progress func(stage api.Stage, waitingFor string)
	// ShuttingDown, if it is closed when the context ends, says that the whole host may be going down.
	// A member that the quorum needs then serves for up to 15 seconds more, so that its clients can stop first.
	ShuttingDown <-chan struct{}
}

// Bootstrap runs the bootstrap member until the nodes have taken over. It returns nil only once the member's removal
// is confirmed, and then erases its data, so the host may be destroyed or reused. If ctx ends first, it stops the member; keep the host, and call it
// again to go on. The member is a child process of the calling program, as the package's documentation explains.
func Bootstrap(ctx context.Context, opts BootstrapOptions) (err error) {
	defer func() { err = classify(ctx, err) }()
	if err := cmp.Or(checkHost(ctx), checkJoin(opts.Join)); err != nil {
		return err
	}
	a, err := opts.newAgent()
	if err != nil || a.AlreadyRetired() {
		return err
	}
	var last api.Status
	show := func(s api.Status) {
		last = s
		if opts.Progress != nil {
			opts.Progress(s.Stage, s.WaitingFor)
		}
	}
	show(api.Status{Stage: api.StageStartBootstrap})
	stop := progress.Poll(ctx, a.Status, show)
	err = a.Run(ctx)
	stop()
	if fail.Unsafe.Is(err) {
		return err
	}
	if err != nil {
		return fmt.Errorf("%w at %s. Keep this host, and run the same command again to go on", context.Cause(ctx), strings.ReplaceAll(remote.Summary(last), "\n", "; "))
	}
	if a.State().Installed {
		show(api.Status{Stage: api.StageComplete})
	}
	return nil
}

func (o BootstrapOptions) newAgent() (*agent.Agent, error) {
	b, err := agent.OpenBundle(cmp.Or(o.Assets, api.DefaultAssets), o.DataDir)
	if err != nil {
		return nil, err
	}
	if b.HostName != api.BootstrapName {
		return nil, fail.Invalid.Errorf("%s is the bundle of the node %s; run \"etcdpivot node\" with it, which also founds the cluster under bootstrap.node", b.Dir, b.HostName)
	}
	if absolute, err := filepath.Abs(o.DataDir); err == nil && o.DataDir != "" {
		o.DataDir = absolute
	}
	if o.Log == nil {
		o.Log = os.Stderr
	}
	// A log that blocks or fails must not stop the member.
	return agent.New(agent.Options{Bundle: b, DataDir: o.DataDir, Kubeconfig: o.Kubeconfig, Join: o.Join, Log: logsink.New(o.Log), Shutdown: o.ShuttingDown})
}

// An agent starts its member by running its own program again. In a program that imports this package,
// main would then do its own work a second time, so the member runs here and exits before main is reached.
func init() {
	if len(os.Args) > 1 && os.Args[1] == process.Command && !self.IsEtcdpivot() {
		os.Exit(runMember(os.Args[2:]))
	}
}

// runMember returns the exit code of the member process. The agent passes its log verbosity in args.
func runMember(args []string) int {
	defer klog.Flush()
	flags := flag.NewFlagSet(process.Command, flag.ExitOnError)
	klog.InitFlags(flags)
	_ = flags.Parse(args)
	if err := server.Main(); err != nil {
		fmt.Fprintf(os.Stderr, "etcdpivot %s: %v\n", process.Command, err)
		return 1
	}
	return 0
}
