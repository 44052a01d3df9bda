package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/host"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

func setAsideCommand() *cobra.Command {
	var dataDir string
	cmd := &cobra.Command{
		Use:   "set-aside LABEL",
		Short: "Let this host's agent move data out of the way that it has refused to touch",
		Long: "Let this host's agent move data out of the way that it has refused to touch. LABEL is the one in its message.\n" +
			"Nothing is deleted, and the agent still keeps what may be this cluster's last copy.",
		Example: "  sudo etcdpivot set-aside 5f0c1d22a7b39e41",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New(`give one LABEL, as "etcdpivot status" shows it`)
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			var label api.ID
			if err := label.UnmarshalText([]byte(args[0])); err != nil {
				return fail.Invalid.Wrap(err)
			}
			b, err := bundle.OpenHost(assets(cmd))
			if err != nil {
				return err
			}
			switch dir := agentsDir(b, dataDir).Inspect(); {
			case dir.State == host.Empty:
				fmt.Fprintf(cmd.OutOrStdout(), "%s holds no data.\n", dir.Path)
				return nil
			case dir.State == host.Unusable:
				return fail.Unsafe.Errorf("nothing was changed: %s", dir.Problem)
			case dir.Label() != label:
				return fail.Unsafe.Errorf("%s holds the data labelled %s, not %q; nothing was changed. Check that this is the host that you mean", dir.Path, dir.Label(), args[0])
			default:
				fmt.Fprintf(cmd.OutOrStdout(), "If the agent cannot use the data in %s, it will move it to %s/ there.\n", dir.Path, datadir.SetAsideDir)
				return b.SetAsideFile().Write(label)
			}
		},
	}
	addDataDirFlag(cmd, &dataDir)
	return cmd
}
