package cli

import (
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/machines"
)

// patienceFlag is a --timeout that the workflow applies itself, because it has work to do after that has passed.
type patienceFlag struct {
	timeoutFlag
	usage string
}

func (p *patienceFlag) AddFlags(fs *pflag.FlagSet) { fs.Var(p, "timeout", p.usage) }

type ttlFlag struct{ api.Duration }

func (t *ttlFlag) AddFlags(fs *pflag.FlagSet) {
	fs.TextVar(&t.Duration, "ttl", api.Duration(30*time.Minute), "when the cordon ends by itself, as a `duration` such as 10m or 2h")
}

func cordonCommand() *cobra.Command {
	var ttl ttlFlag
	patience := patienceFlag{usage: "keep asking for this long, such as 30m; without it, the first refusal stands"}
	output := newResultFlag()
	return clusterCommand(&cobra.Command{
		Use:   "cordon [NAME]",
		Short: "Take the lock for a reboot, and return when the node can be switched off",
		Long: "Take the lock for a reboot, and return when the node can be switched off. NAME defaults to this host.\n" +
			"It exits 0 once leadership and clients have moved, and 3 with the reason if the cluster cannot spare the node.",
		Example: "  sudo etcdpivot cordon --timeout 30m && sudo reboot",
		Args:    optionalHost,
	}, func(cmd *cobra.Command, c *admin.Cluster) error {
		lock, err := machines.Cordon(cmd.Context(), c, machines.CordonOptions{Host: cmd.Flags().Arg(0), TTL: time.Duration(ttl.Duration), Patience: time.Duration(patience.timeoutFlag)})
		if err != nil {
			return err
		}
		return write(cmd.OutOrStdout(), output, lock, func(w io.Writer, lock machines.Cordoned) {
			fmt.Fprintf(w, "%s can be switched off. It is cordoned until %s, or until \"etcdpivot uncordon\".\n", lock.Host, lock.Until.Format(time.RFC3339))
		})
	}, &ttl, &patience, output)
}

func uncordonCommand() *cobra.Command {
	patience := patienceFlag{usage: "wait this long for the cluster and the member, such as 10m; without it, 2m for the member"}
	output := newResultFlag()
	return clusterCommand(&cobra.Command{
		Use:   "uncordon [NAME]",
		Short: "Give the cordon back, and return when the node serves again",
		Long: "Give the cordon back, and return when the node serves again. NAME defaults to this host.\n" +
			"If the node does not serve in time, it exits 1 with the reason. The lock is given back all the same.",
		Example: "  sudo etcdpivot uncordon --timeout 10m",
		Args:    optionalHost,
	}, func(cmd *cobra.Command, c *admin.Cluster) error {
		lock, err := machines.Uncordon(cmd.Context(), c, cmd.Flags().Arg(0), time.Duration(patience.timeoutFlag))
		if err != nil {
			return err
		}
		return write(cmd.OutOrStdout(), output, lock, func(w io.Writer, lock machines.Cordoned) { fmt.Fprintf(w, "%s is not cordoned.\n", lock.Host) })
	}, &patience, output)
}
