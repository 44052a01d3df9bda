package cli

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcdpivot/etcdpivot/pkg/internal/agent"
	"github.com/etcdpivot/etcdpivot/pkg/internal/agent/rollout"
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
	return agent.RunNode(cmd.Context(), assets(cmd), &o.pod, agent.Options{
		DataDir: o.dataDir.path, Kubeconfig: o.kubeconfig, Join: o.join,
		Log: serviceLog(cmd.ErrOrStderr()), Shutdown: cmd.Context().Done(),
	})
}
