package cli

import (
	"fmt"
	"io"
	"net/netip"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/machines"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/token"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

type joinOptions struct {
	machines.JoinOptions
	tokenPath string
	join      joinFlag
	output    *outputFlag
}

func (o *joinOptions) AddFlags(fs *pflag.FlagSet) {
	o.join.AddFlags(fs)
	o.output.AddFlags(fs)
	fs.StringVar(&o.tokenPath, "token", "", "the `file` that \"token create\" wrote; - is standard input")
	fs.StringVar(&o.Name, "name", "", "the node's name (default this machine's host name)")
	fs.TextVar(&o.Address, "address", netip.Addr{}, "the node's IP `address` (default one in machineNetworks, or else the one that reaches the cluster)")
	fs.StringVar(&o.Out, "out", "", "only write the bundle to this `directory`, and install nothing")
	fs.StringVar(&o.Install.Root, "root", "/", "install into the file system mounted here, and start nothing")
	require(fs, "token")
}

func joinCommand() *cobra.Command {
	o := joinOptions{output: newResultFlag()}
	cmd := command(&cobra.Command{
		Use:   "join --token FILE",
		Short: "Enrol this machine with a token, and install",
		Long: "Enrol this machine with a token, and install. It waits for a cluster that is not up yet, and is safe to run again.\n" +
			"If every place is taken, one more machine is let in, and waits as a learner until a node leaves.",
		Example: "  sudo etcdpivot join --token token",
	}, o.run, &o, new(timeoutFlag(10*time.Minute)))
	cmd.MarkFlagsMutuallyExclusive("out", "root")
	return cmd
}

func (o *joinOptions) run(cmd *cobra.Command, _ []string) (err error) {
	// An unset shell variable must not install on this machine.
	if o.Out == "" && cmd.Flags().Changed("out") {
		return fail.Invalid.Errorf("--out is empty; name a directory")
	}
	source, name, err := openInput(cmd, o.tokenPath)
	if err != nil {
		return fail.Invalid.Errorf("%w; give --token the path of a token", err)
	}
	defer source.Close()
	if o.Token, err = token.Read(source, name); err != nil {
		return err
	}
	joined, err := machines.Join(cmd.Context(), target(cmd, o.join...), o.JoinOptions)
	if err != nil {
		return err
	}
	return write(cmd.OutOrStdout(), o.output, joined, func(w io.Writer, j *machines.Joined) {
		fmt.Fprintf(w, "This machine has joined as %s, at %s. Its bundle is %s.\n", j.Name, j.Address, j.Bundle)
		if j.Standby {
			fmt.Fprintln(w, `Every place is taken, so it waits as a learner until a node runs "etcdpivot leave".`)
		}
		for _, file := range j.Files {
			fmt.Fprintln(w, file)
		}
	})
}
