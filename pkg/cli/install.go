package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/etcdpivot/etcdpivot/pkg/internal/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/install"
)

func installCommand() *cobra.Command {
	var root string
	cmd := &cobra.Command{
		Use:     "install",
		Short:   "Copy a host's bundle to its place, and put its static pods or systemd units in force",
		Example: "  sudo etcdpivot install --assets prod/hosts/cp-1",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			b, err := bundle.OpenHost(assets(cmd))
			if err != nil {
				return err
			}
			files, err := install.Run(cmd.Context(), b, root)
			for _, file := range files {
				fmt.Fprintln(cmd.OutOrStdout(), file)
			}
			return err
		},
	}
	cmd.Flags().StringVar(&root, "root", "/", "install into the file system mounted here, and start nothing")
	return cmd
}
