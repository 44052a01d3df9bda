package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/machines"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
)

func setAsideCommand() *cobra.Command {
	var dataDir dataDirFlag
	output := newResultFlag()
	return command(&cobra.Command{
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
	}, func(cmd *cobra.Command, args []string) error {
		path, hasData, err := machines.SetAside(target(cmd), dataDir.path, args[0])
		switch {
		case err != nil:
			return err
		case hasData:
			return writeChanged(cmd, output, true, fmt.Sprintf("If the agent cannot use the data in %s, it will move it to %s/ there.", path, datadir.SetAsideDir))
		}
		return writeChanged(cmd, output, false, path+" holds no data.")
	}, &dataDir, output)
}
