package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/machines"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/install"
)

type installOptions struct{ install.Options }

func (o *installOptions) AddFlags(fs *pflag.FlagSet) {
	fs.StringVar(&o.Root, "root", "/", "install into the file system mounted here, and start nothing")
	fs.StringVar(&o.Binary, "binary", "", "under the runtime Systemd, install this etcdpivot instead of the running one")
	fs.BoolVar(&o.MayPause, "yes", false, "with a bundle from adopt, accept a pause in service if the quorum cannot spare the member")
}

func installCommand() *cobra.Command {
	var o installOptions
	output := newResultFlag()
	return command(&cobra.Command{
		Use:   "install",
		Short: "Copy a host's bundle to its place, and put its static pods or systemd units in force",
		Long: "Copy a host's bundle to its place, and put its static pods or systemd units in force.\n" +
			"With a bundle from adopt, it takes over the host's stock member and switches its kube-apiserver to the gateway.",
		Example: "  sudo etcdpivot install --assets prod/hosts/cp-1",
	}, func(cmd *cobra.Command, _ []string) error {
		installed, err := machines.Install(cmd.Context(), target(cmd), o.Options)
		if len(installed.Files) == 0 {
			return err
		}
		return cmp.Or(err, write(cmd.OutOrStdout(), output, installed, func(w io.Writer, i machines.Installed) { fmt.Fprintln(w, strings.Join(i.Files, "\n")) }))
	}, &o, output, new(timeoutFlag))
}
