package cli

import (
	"cmp"
	"fmt"
	"io"
	"net/netip"

	"github.com/spf13/cobra"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/remote"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/progress"
)

// saving is one run of "snapshot save".
type saving struct {
	storeFlags
	opts     backup.Options
	endpoint endpointFlags
	timeout  timeoutFlag
	output   *outputFlag
}

// savedSnapshot is its result.
type savedSnapshot struct {
	backup.Info
	Member netip.Addr `json:"member"`
}

func snapshotSaveCommand() *cobra.Command {
	var s saving
	cmd := clusterCommand(&cobra.Command{
		Use:   "save",
		Short: "Take a snapshot from a follower, store it, and read it back",
		Long: "Take a snapshot from a follower, store it, and read it back.\n" +
			"The store, compression and recipients default to the config's. A directory is one on this machine.",
		Example: `  etcdpivot snapshot save --store ./backups
  etcdpivot snapshot save --store s3://backups/etcd --compress --keep 14

  # With a client certificate in place of a bundle, which works for a stock etcd too
  etcdpivot snapshot save --store /backups --cluster prod --endpoint host-etcd.kube-system.svc:2379 \
    --cacert ca.crt --cert tls.crt --key tls.key`,
	}, s.withBundle)
	withBundle, flags := cmd.RunE, cmd.Flags()
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := s.check(cmd); err != nil {
			return err
		}
		if _, err := api.ParseRecipients(s.opts.Recipients); err != nil {
			return fail.Invalid.Errorf("--recipient: %w", err)
		}
		if s.opts.Keep < 1 && flags.Changed("keep") {
			return fail.Invalid.Errorf("--keep %d would keep nothing; write 1 or more, or leave it out to prune nothing", s.opts.Keep)
		}
		ctx, cancel := s.timeout.limit(cmd.Context())
		defer cancel()
		if cmd.SetContext(ctx); flags.Changed("endpoint") {
			return s.withEndpoint(cmd)
		}
		if s.endpoint.hasCertificates() {
			return fail.Invalid.Errorf("--cacert, --cert and --key go with --endpoint; give that too, or leave them out to use the bundle's")
		}
		return withBundle(cmd, args)
	}
	s.addTo(cmd, "with --endpoint, the cluster's `name`")
	s.timeout.addTo(cmd)
	s.output = addOutputFlag(cmd, "text", "json")
	flags.IntVar(&s.opts.Keep, "keep", 0, "afterwards, prune this cluster's snapshots in the store to this `number`")
	flags.BoolVar(&s.opts.Compress, "compress", false, "compress with zstd (default backup.compress)")
	flags.StringArrayVar(&s.opts.Recipients, "recipient", nil, "encrypt to this age public `key` (repeatable; default backup.recipients)")
	s.endpoint.addTo(cmd)
	cmd.MarkFlagsRequiredTogether("endpoint", "cluster")
	cmd.MarkFlagsMutuallyExclusive("endpoint", "join")
	return cmd
}

func (s *saving) withBundle(cmd *cobra.Command, b *bundle.Bundle, cluster *remote.Cluster) error {
	// The bundle's own config may be older than the recipients that snapshots must now be encrypted to.
	o, err := cluster.Observe(cmd.Context())
	if err != nil {
		return err
	}
	status, cfg := o.Status(), o.State.Config
	cfg.Default()
	s.store, s.cluster = cmp.Or(s.store, cfg.Backup.Store), cfg.Name
	s.opts.Neighbours, s.opts.Quota = observedNeighbours(o, &cfg), cfg.Storage.Quota
	s.opts.S3 = cfg.Backup.S3
	if !cmd.Flags().Changed("compress") {
		s.opts.Compress = cfg.Backup.Compress
	}
	if !cmd.Flags().Changed("recipient") {
		s.opts.Recipients = cfg.Backup.Recipients
	}
	var members []netip.AddrPort
	for _, m := range status.Members {
		if m.Role == api.RoleVoter {
			members = append(members, netip.AddrPortFrom(m.Address, cfg.Ports.Client))
		}
	}
	if len(members) == 0 {
		return fmt.Errorf(`there is no member to take a snapshot from (%s); see "etcdpivot status"`, remote.Summary(status))
	}
	access := backup.Access{Cluster: o.State.Cluster.ID}
	if access.TLS, err = b.Credentials().ClientTLS(pki.AnyHost); err != nil {
		return err
	}
	member, err := access.Follower(cmd.Context(), members)
	if err != nil {
		return fmt.Errorf(`%w; see "etcdpivot status", and check that the bundle's certificate is current`, err)
	}
	return s.run(cmd, access, member)
}

func (s *saving) withEndpoint(cmd *cobra.Command) error {
	if s.store == "" {
		return fail.Invalid.Errorf("with --endpoint no config names a store; give --store")
	}
	access, members, err := s.endpoint.resolve(cmd.Context(), s.cluster)
	if err != nil {
		return err
	}
	member, err := access.Follower(cmd.Context(), members)
	if err != nil {
		return fmt.Errorf("%w; check --endpoint, --cacert and --cert, and that the cluster has a quorum", err)
	}
	return s.run(cmd, access, member)
}

func (s *saving) run(cmd *cobra.Command, access backup.Access, member netip.AddrPort) error {
	bar := progress.NewBar(cmd.ErrOrStderr(), "Saving")
	s.opts.Cluster, s.opts.Progress = s.cluster, bar.Set
	neighbours, quota := localNeighbours(cmd)
	s.opts.Neighbours, s.opts.Quota = append(s.opts.Neighbours, neighbours...), cmp.Or(s.opts.Quota, quota)
	info, err := backup.Save(cmd.Context(), s.store, access.From(member), s.opts)
	if bar.Close(); err != nil {
		return err
	}
	for _, location := range info.MisdatedOthers {
		warnOfMisdated(cmd.ErrOrStderr(), location)
	}
	return write(cmd.OutOrStdout(), s.output, savedSnapshot{info, member.Addr()}, func(w io.Writer, saved savedSnapshot) {
		fmt.Fprintf(w, "Saved %s (%s, from %s)\n", saved.Location, api.Size(saved.Size), saved.Member)
		for _, location := range saved.Pruned {
			fmt.Fprintln(w, "Pruned", location)
		}
	})
}
