package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/snapshots"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

type snapshotSaveOptions struct {
	snapshots.SaveOptions
	store    storeOptions
	compress bool
	endpoint snapshots.Endpoint
	join     joinFlag
	output   *outputFlag
}

func (o *snapshotSaveOptions) AddFlags(fs *pflag.FlagSet) {
	o.store.AddFlags(fs)
	o.join.AddFlags(fs)
	o.output.AddFlags(fs)
	fs.IntVar(&o.Keep, "keep", 0, "afterwards, prune this cluster's snapshots in the store to this `number`")
	fs.IntVar(&o.KeepDaily, "keep-daily", 0, "with --keep, for a job on a schedule: keep its newest of this `number` of days too, and prune only its own")
	fs.IntVar(&o.KeepWeekly, "keep-weekly", 0, "the same, for this `number` of weeks")
	fs.BoolVar(&o.compress, "compress", false, "compress with zstd (default backup.compress)")
	fs.StringArrayVar(&o.Recipients, "recipient", nil, "encrypt to this age public `key` (repeatable; default backup.recipients)")
	fs.StringVar(&o.endpoint.URL, "endpoint", "", "use no bundle, and find the members of any etcd at this `[https://]HOST:PORT`, or http://HOST:PORT")
	fs.StringVar(&o.endpoint.Credentials.CA, "cacert", "", "with --endpoint, the cluster's root certificate")
	fs.StringVar(&o.endpoint.Credentials.Own.Cert, "cert", "", "with --endpoint, a client certificate")
	fs.StringVar(&o.endpoint.Credentials.Own.Key, "key", "", "with --endpoint, that certificate's key")
}

func snapshotSaveCommand() *cobra.Command {
	o := snapshotSaveOptions{store: storeOptions{clusterUsage: "with --endpoint, the cluster's `name`"}, output: newResultFlag()}
	cmd := command(&cobra.Command{
		Use:   "save",
		Short: "Take a snapshot from a follower, store it, and read it back",
		Long: "Take a snapshot from a follower, store it, and read it back.\n" +
			"The store, compression and recipients default to the config's. A directory is one on this machine.",
		Example: `  etcdpivot snapshot save --store ./backups
  etcdpivot snapshot save --store s3://backups/etcd --compress --keep 14

  # With a client certificate in place of a bundle, which works for a stock etcd too
  etcdpivot snapshot save --store /backups --cluster prod --endpoint host-etcd.kube-system.svc:2379 \
    --cacert ca.crt --cert tls.crt --key tls.key`,
	}, o.run, &o, new(timeoutFlag))
	cmd.MarkFlagsRequiredTogether("cert", "key")
	cmd.MarkFlagsRequiredTogether("endpoint", "cluster")
	cmd.MarkFlagsMutuallyExclusive("endpoint", "join")
	return cmd
}

// complete checks the flags, and fills in the workflow's options.
func (o *snapshotSaveOptions) complete(cmd *cobra.Command) error {
	if err := o.store.complete(cmd); err != nil {
		return err
	}
	if _, err := api.ParseRecipients(o.Recipients); err != nil {
		return fail.Invalid.Errorf("--recipient: %w", err)
	}
	if o.Keep < 1 && cmd.Flags().Changed("keep") {
		return fail.Invalid.Errorf("--keep %d would keep nothing; write 1 or more, or leave it out to prune nothing", o.Keep)
	}
	o.Job = firstGiven(cmd, "keep-daily", "keep-weekly") != ""
	if o.Job && (o.Keep == 0 || min(o.KeepDaily, o.KeepWeekly) < 0) {
		return fail.Invalid.Errorf("--keep-daily and --keep-weekly add to --keep; give that too, and write 0 or more for each")
	}
	if o.endpoint.HasCertificates() && !cmd.Flags().Changed("endpoint") {
		return fail.Invalid.Errorf("--cacert, --cert and --key go with --endpoint; give that too, or leave them out to use the bundle's")
	}
	o.Store = o.store.Store
	if cmd.Flags().Changed("compress") {
		o.Compress = &o.compress
	}
	return nil
}

func (o *snapshotSaveOptions) run(cmd *cobra.Command, _ []string) (err error) {
	if err := o.complete(cmd); err != nil {
		return err
	}
	var saved *snapshots.Saved
	if cmd.Flags().Changed("endpoint") {
		saved, err = snapshots.SaveFrom(cmd.Context(), target(cmd), o.endpoint, o.store.Cluster, o.SaveOptions)
	} else {
		err = withCluster(cmd, o.join, func(cmd *cobra.Command, c *admin.Cluster) (err error) {
			saved, err = snapshots.Save(cmd.Context(), c, o.SaveOptions)
			return err
		})
	}
	if err != nil {
		return err
	}
	type result struct {
		Changed bool `json:"changed"`
		*snapshots.Saved
	}
	return write(cmd.OutOrStdout(), o.output, result{true, saved}, func(w io.Writer, saved result) {
		fmt.Fprintf(w, "Saved %s (%s, from %s)\n", saved.Location, api.Size(saved.Size), saved.Member)
		for _, location := range saved.Pruned {
			fmt.Fprintln(w, "Pruned", location)
		}
	})
}
