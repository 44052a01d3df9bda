package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup"
	"github.com/etcdpivot/etcdpivot/pkg/internal/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/progress"
	"github.com/etcdpivot/etcdpivot/pkg/internal/remote"
)

// saving is one run of "snapshot save".
type saving struct {
	storeFlags
	opts     backup.Options
	endpoint string
	creds    pki.Credentials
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

  # With a client certificate in place of a bundle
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
			return s.withCertificate(cmd)
		}
		return withBundle(cmd, args)
	}
	s.addTo(cmd, "with --endpoint, the cluster's `name`")
	s.timeout.addTo(cmd)
	s.output = addOutputFlag(cmd, "text", "json")
	flags.IntVar(&s.opts.Keep, "keep", 0, "afterwards, prune this cluster's snapshots in the store to this `number`")
	flags.BoolVar(&s.opts.Compress, "compress", false, "compress with zstd (default backup.compress)")
	flags.StringArrayVar(&s.opts.Recipients, "recipient", nil, "encrypt to this age public `key` (repeatable; default backup.recipients)")
	flags.StringVar(&s.endpoint, "endpoint", "", "use no bundle, and find the members at this `HOST:PORT`")
	flags.StringVar(&s.creds.CA, "cacert", "", "with --endpoint, the cluster's root certificate")
	flags.StringVar(&s.creds.Own.Cert, "cert", "", "with --endpoint, a client certificate")
	flags.StringVar(&s.creds.Own.Key, "key", "", "with --endpoint, that certificate's key")
	cmd.MarkFlagsRequiredTogether("endpoint", "cluster", "cacert", "cert", "key")
	cmd.MarkFlagsMutuallyExclusive("endpoint", "join")
	return cmd
}

func (s *saving) withBundle(cmd *cobra.Command, b *bundle.Bundle, cluster *remote.Cluster) error {
	// The bundle's own config may be older than the recipients that snapshots must now be encrypted to.
	o, err := cluster.Observe(cmd.Context())
	if err != nil {
		return err
	}
	status, cfg := o.Status(), o.Desired.Config
	cfg.Default()
	s.store, s.cluster, s.creds = cmp.Or(s.store, cfg.Backup.Store), cfg.Name, b.Credentials()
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
	return s.run(cmd, members)
}

func (s *saving) withCertificate(cmd *cobra.Command) error {
	if s.store == "" {
		return fail.Invalid.Errorf("with --endpoint no config names a store; give --store")
	}
	s.creds.Cluster = s.cluster
	if _, err := s.creds.ClientTLS(pki.AnyHost); err != nil {
		return fail.Invalid.Errorf("%w; check --cacert, --cert and --key", err)
	}
	members, err := resolveMembers(cmd.Context(), s.endpoint)
	if err != nil {
		return err
	}
	return s.run(cmd, members)
}

// resolveMembers returns every address of the endpoint, which for the published Service is every serving voter.
func resolveMembers(ctx context.Context, endpoint string) (members []netip.AddrPort, err error) {
	host, portText, _ := net.SplitHostPort(endpoint)
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil || port == 0 || api.CheckJoinHost(host) != nil {
		return nil, fail.Invalid.Errorf("--endpoint is not HOST:PORT; write one such as host-etcd.kube-system.svc:2379, without a scheme")
	}
	addresses, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	if err != nil {
		return nil, fmt.Errorf("%w; check --endpoint, and that the cluster is published", err)
	}
	for _, address := range addresses {
		members = append(members, netip.AddrPortFrom(address.Unmap(), uint16(port)))
	}
	return members, nil
}

func (s *saving) run(cmd *cobra.Command, members []netip.AddrPort) error {
	member, err := backup.Follower(cmd.Context(), members, s.creds)
	if err != nil {
		return err
	}
	bar := progress.NewBar(cmd.ErrOrStderr(), "Saving")
	s.opts.Cluster, s.opts.Progress = s.cluster, bar.Set
	info, err := backup.Save(cmd.Context(), s.store, backup.FromMember(member.Addr(), member.Port(), s.creds), s.opts)
	if bar.Close(); err != nil {
		return err
	}
	return write(cmd.OutOrStdout(), s.output, savedSnapshot{info, member.Addr()}, func(w io.Writer, saved savedSnapshot) {
		fmt.Fprintf(w, "Saved %s (%s, from %s)\n", saved.Location, api.Size(saved.Size), saved.Member)
		for _, location := range saved.Pruned {
			fmt.Fprintln(w, "Pruned", location)
		}
	})
}
