package cli

import (
	"context"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/agent"
	"github.com/etcdpivot/etcdpivot/pkg/internal/agent/rollout"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/render"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/logsink"
)

type nodeOptions struct {
	hostOptions
	pod rollout.Slot
}

func (o *nodeOptions) AddFlags(fs *pflag.FlagSet) {
	o.hostOptions.AddFlags(fs)
	fs.StringVar(&o.pod.Name, "pod", "", "the `name` of the static pod that this runs in; its manifest sets it")
	fs.StringVar(&o.pod.Revision, "pod-revision", "", "the `revision` of that pod; its manifest sets it")
}

func nodeCommand() *cobra.Command {
	var o nodeOptions
	cmd := command(&cobra.Command{
		Use:     "node",
		Short:   "Run a control-plane member until stopped",
		Long:    "Run a control-plane member until stopped. This is what the static pod runs.\nOn SIGTERM it hands leadership on and drains its clients first.",
		Example: "  etcdpivot node --assets /etc/etcdpivot",
		// The file need not exist yet: a node runs for long, and may be given it later.
		PreRunE: useBundleS3Credentials,
	}, o.run, &o)
	cmd.MarkFlagsRequiredTogether("pod", "pod-revision")
	return cmd
}

func (o *nodeOptions) run(cmd *cobra.Command, _ []string) error {
	opts := agent.Options{DataDir: o.dataDir.path, Kubeconfig: o.kubeconfig, Join: o.join, Log: serviceLog(cmd.ErrOrStderr()), Shutdown: cmd.Context().Done()}
	if absolute, err := filepath.Abs(opts.DataDir); err == nil && opts.DataDir != "" {
		opts.DataDir = absolute
	}
	b, err := agent.OpenBundle(assets(cmd), opts.DataDir)
	if err != nil {
		return err
	}
	logsink.Configure(b.Config().Log)
	if b.HostName == api.BootstrapName {
		return fail.Invalid.Errorf("%s is the bootstrap host's bundle; run \"etcdpivot bootstrap\" with it", b.Dir)
	}
	if opts.Bundle = b; o.pod.Name != "" {
		return runInPod(cmd.Context(), &o.pod, opts)
	}
	a, err := agent.New(opts)
	if err != nil {
		return err
	}
	// A node's agent returns only when it is told to stop, which is no failure.
	_ = a.Run(cmd.Context())
	return nil
}

func runInPod(ctx context.Context, pod *rollout.Slot, opts agent.Options) error {
	if !slices.Contains(render.NodeNames[:], pod.Name) {
		return fail.Invalid.Errorf("--pod is %q; write %s, as the rendered manifest does", pod.Name, render.NodeName)
	}
	dir := opts.Bundle.Dir
	pod.Bundle, pod.Manifests, opts.Pod = dir, opts.Bundle.Config().Paths.Manifests, pod
	return pod.Run(ctx, func() (_ rollout.Agent, err error) {
		// The bundle is read again, because the other pod may have changed it.
		if opts.Bundle, err = bundle.OpenHost(string(dir)); err != nil {
			return nil, err
		}
		return agent.New(opts)
	})
}
