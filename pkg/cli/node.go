package cli

import (
	"cmp"
	"io"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/agent"
	"github.com/etcdpivot/etcdpivot/pkg/internal/agent/rollout"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/render"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

// hostFlags override what a host's bundle says.
type hostFlags struct {
	dataDir, kubeconfig string
	join                joinFlag
}

func (f *hostFlags) addTo(cmd *cobra.Command) {
	addDataDirFlag(cmd, &f.dataDir)
	cmd.Flags().StringVar(&f.kubeconfig, "kubeconfig", "", "the kubeconfig to publish with, which may appear later (default publish.kubeconfig)")
	f.join.addTo(cmd)
}

func addDataDirFlag(cmd *cobra.Command, dir *string) {
	cmd.Flags().StringVar(dir, "data-dir", "", "the member's data directory (default storage.dataDir)")
}

// agentsDir is where the host's agent last kept its data, unless the flag names a place.
func agentsDir(b *bundle.Bundle, flag string) datadir.Dir {
	record, _, _ := b.RecordFile().Read()
	return datadir.Of(b.Config(), b.HostName, cmp.Or(flag, record.DataDir))
}

func (f *hostFlags) agent(cmd *cobra.Command, b *bundle.Bundle, log io.Writer, pod *rollout.Slot) (*agent.Agent, error) {
	dataDir := f.dataDir
	if absolute, err := filepath.Abs(dataDir); err == nil && dataDir != "" {
		dataDir = absolute
	}
	return agent.New(agent.Options{Bundle: b, DataDir: dataDir, Kubeconfig: f.kubeconfig, Join: f.join, Log: log, Pod: pod, Shutdown: cmd.Context().Done()})
}

func nodeCommand() *cobra.Command {
	var flags hostFlags
	var pod rollout.Slot
	cmd := &cobra.Command{
		Use:     "node",
		Short:   "Run a control-plane member until stopped",
		Long:    "Run a control-plane member until stopped. This is what the static pod runs.\nOn SIGTERM it hands leadership on and drains its clients first.",
		Example: "  etcdpivot node --assets /etc/etcdpivot",
		Args:    cobra.NoArgs,
		// A node runs for long, and may be given the file later.
		PreRunE: offerS3Credentials,
		RunE: func(cmd *cobra.Command, _ []string) error {
			log := serviceLog(cmd.ErrOrStderr())
			b, err := agent.OpenBundle(assets(cmd), flags.dataDir)
			if err != nil {
				return err
			}
			if b.HostName == api.BootstrapName {
				return fail.Invalid.Errorf("%s is the bootstrap host's bundle; run \"etcdpivot bootstrap\" with it", b.Dir)
			}
			if pod.Name != "" {
				return runInPod(cmd, b, &flags, log, &pod)
			}
			a, err := flags.agent(cmd, b, log, nil)
			if err != nil {
				return err
			}
			// A node's agent returns only when it is told to stop, which is no failure.
			_ = a.Run(cmd.Context())
			return nil
		},
	}
	flags.addTo(cmd)
	cmd.Flags().StringVar(&pod.Name, "pod", "", "the `name` of the static pod that this runs in; its manifest sets it")
	cmd.Flags().StringVar(&pod.Revision, "pod-revision", "", "the `revision` of that pod; its manifest sets it")
	cmd.MarkFlagsRequiredTogether("pod", "pod-revision")
	return cmd
}

func runInPod(cmd *cobra.Command, b *bundle.Bundle, flags *hostFlags, log io.Writer, pod *rollout.Slot) error {
	if !slices.Contains(render.NodeNames[:], pod.Name) {
		return fail.Invalid.Errorf("--pod is %q; write %s, as the rendered manifest does", pod.Name, render.NodeName)
	}
	pod.Bundle, pod.Manifests = b.Dir, b.Config().Paths.Manifests
	return pod.Run(cmd.Context(), func() (rollout.Agent, error) {
		// The other pod may have changed the bundle since.
		b, err := bundle.OpenHost(string(b.Dir))
		if err != nil {
			return nil, err
		}
		return flags.agent(cmd, b, log, pod)
	})
}
