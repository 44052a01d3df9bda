package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/install"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/self"
)

func installCommand() *cobra.Command {
	var opts install.Options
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
			switch {
			case opts.Binary != "":
				err = self.Check(opts.Binary)
			case b.Config().Runtime == api.RuntimeSystemd:
				opts.Binary, err = self.Binary()
			}
			if err != nil {
				return err
			}
			files, err := install.Run(cmd.Context(), b, opts)
			for _, file := range files {
				fmt.Fprintln(cmd.OutOrStdout(), file)
			}
			if err != nil {
				return err
			}
			if err := install.PinImages(cmd.Context(), b, opts); err != nil {
				fmt.Fprintln(cmd.ErrOrStderr(), "Warning:", err)
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&opts.Root, "root", "/", "install into the file system mounted here, and start nothing")
	cmd.Flags().StringVar(&opts.Binary, "binary", "", "under the runtime Systemd, install this etcdpivot instead of the running one")
	return cmd
}
