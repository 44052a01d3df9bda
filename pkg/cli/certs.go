package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/certs"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func certsCommand() *cobra.Command {
	return parent("certs", "Show, issue, revoke and rotate certificates", certsStatusCommand(), certsIssueCommand(), certsRevokeCommand(), certsRotateCommand(), certsConsentCommand())
}

type certsStatusOptions struct {
	join  joinFlag
	local bool
}

func (o *certsStatusOptions) AddFlags(fs *pflag.FlagSet) {
	o.join.AddFlags(fs)
	fs.BoolVar(&o.local, "local", false, "show this bundle alone, and ask no host")
}

func certsStatusCommand() *cobra.Command {
	var o certsStatusOptions
	output := newResultFlag()
	cmd := command(&cobra.Command{
		Use:   "status",
		Short: "Show when the certificates of this bundle and of every host end",
		Long: "Show when the certificates of this bundle and of every host end.\n" +
			"It exits 1 if one has expired or cannot be read, or if a host does not answer.",
		Example: `  etcdpivot certs status --assets prod/admin
  etcdpivot certs status --local -o json`,
	}, func(cmd *cobra.Command, _ []string) error {
		certs, err := certs.Status(cmd.Context(), target(cmd, o.join...), o.local)
		if certs == nil {
			return err
		}
		return cmp.Or(write(cmd.OutOrStdout(), output, certs, certsText), err)
	}, &o, output)
	cmd.MarkFlagsMutuallyExclusive("local", "join")
	return cmd
}

func certsText(w io.Writer, certs *certs.Certificates) {
	table := newTable(w)
	defer table.Flush()
	moment := func(t time.Time) string {
		if t.IsZero() {
			return "-"
		}
		return t.Format(time.RFC3339)
	}
	var warnings string
	fmt.Fprintln(table, "HOLDER\tCERTIFICATE\tKEY\tENDS\tRENEWS")
	for _, h := range certs.Holders() {
		for _, cert := range h.Certificates {
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", h.Name, cert.Kind, cmp.Or(cert.Key, "-"), moment(cert.NotAfter), moment(cert.RenewsAt))
			if cert.Problem != "" {
				warnings += h.Name + ": " + cert.Warning() + "\n"
			}
		}
	}
	if len(certs.Consumers) > 0 {
		fmt.Fprintln(table, "\nCONSUMER\tSTATE\tKEY\tENDS\tLAST USED\tMAY")
	}
	for _, c := range certs.Consumers {
		fmt.Fprintf(table, "%s\t%s\t%.12s\t%s\t%s\t%s\n", printable(c.Name), c.State, cmp.Or(c.Key, "-"), moment(c.NotAfter), moment(c.LastUsed), limitsText(c.Limits))
	}
	if warnings != "" {
		fmt.Fprint(table, "\n"+warnings)
	}
}

// printable quotes a name that could disturb the terminal or the table.
func printable(name string) string {
	if quoted := strconv.Quote(name); quoted != `"`+name+`"` {
		return quoted
	}
	return name
}

func limitsText(l state.Limits) string {
	may := "read and write"
	switch {
	case l.SnapshotOnly:
		return "take snapshots"
	case l.ReadOnly:
		may = "read"
	}
	if len(l.Prefixes) > 0 {
		return fmt.Sprintf("%s under %q", may, l.Prefixes)
	}
	return may + " all keys"
}

type certsIssueOptions struct {
	certs.IssueOptions
	output *outputFlag
}

func (o *certsIssueOptions) AddFlags(fs *pflag.FlagSet) {
	fs.StringVar(&o.Name, "name", "", "who the certificate is for")
	fs.StringVar(&o.Dir, "out", "", "the directory to write to")
	fs.TextVar(&o.Lifetime, "lifetime", api.Duration(pki.LeafLifetime), "how long it lasts, as a `duration` such as 12h or 90d")
	fs.StringArrayVar(&o.Limits.Prefixes, "prefix", nil, "let it use only the keys with this `prefix` (repeatable)")
	fs.BoolVar(&o.Limits.ReadOnly, "read-only", false, "let it only read and watch")
	fs.BoolVar(&o.Limits.SnapshotOnly, "snapshot-only", false, "let it only take snapshots")
	o.output.AddFlags(fs)
	require(fs, "name", "out")
}

func certsIssueCommand() *cobra.Command {
	o := certsIssueOptions{output: newResultFlag()}
	cmd := command(&cobra.Command{
		Use:   "issue --name NAME --out DIR",
		Short: "Write a certificate that opens etcd's client port, and no other",
		Long: "Write ca.crt, tls.crt and tls.key for another consumer of etcd. Without limits it can read and write all data.\n" +
			"With a host's bundle its issuer signs, and the certificate ends when that host is removed or reissued.\n" +
			"With the admin bundle the root signs. It needs no cluster. To renew the certificate, run this again.",
		Example: "  etcdpivot certs issue --name cilium --prefix cilium/ --out cilium-etcd --lifetime 90d",
	}, o.run, &o)
	cmd.MarkFlagsMutuallyExclusive("snapshot-only", "prefix")
	cmd.MarkFlagsMutuallyExclusive("snapshot-only", "read-only")
	return cmd
}

func (o *certsIssueOptions) run(cmd *cobra.Command, _ []string) error {
	issued, err := certs.Issue(target(cmd), o.IssueOptions)
	if err != nil {
		return err
	}
	return write(cmd.OutOrStdout(), o.output, issued, func(w io.Writer, issued *certs.Issued) {
		fmt.Fprintf(w, "%s\n%s\n%s\nIt can %s until %s, and nothing renews it. \"etcdpivot certs revoke\" ends it sooner.\n",
			issued.CAFile, issued.Files.Cert, issued.Files.Key, limitsText(o.Limits), issued.NotAfter.Format(time.RFC3339))
		if issued.Host != "" {
			fmt.Fprintf(w, "It is also revoked with the bundle of %[1]s: by removing that host, or by \"etcdpivot apply --reissue %[1]s\".\n", issued.Host)
		}
	})
}

type certsRevokeOptions struct{ admin bool }

func (o *certsRevokeOptions) AddFlags(fs *pflag.FlagSet) {
	fs.BoolVar(&o.admin, "admin", false, "revoke every admin certificate but this bundle's")
}

func certsRevokeCommand() *cobra.Command {
	var o certsRevokeOptions
	output := newResultFlag()
	return clusterCommand(&cobra.Command{
		Use:   "revoke NAME",
		Short: "Revoke every certificate that has been issued under a name, and close its connections",
		Long:  "Revoke every certificate that has been issued under a name, and close its connections. The name can be used again.",
		Example: `  etcdpivot certs revoke cilium
  etcdpivot certs revoke --admin --assets prod/admin`,
		Args: func(_ *cobra.Command, args []string) error {
			if o.admin && len(args) == 0 || !o.admin && len(args) == 1 && args[0] != "" {
				return nil
			}
			return errors.New("give one name that a certificate was issued under, or else --admin")
		},
	}, func(cmd *cobra.Command, c *admin.Cluster) (err error) {
		if o.admin {
			err = certs.RevokeOtherAdmins(cmd.Context(), c)
		} else {
			err = certs.Revoke(cmd.Context(), c, cmd.Flags().Arg(0))
		}
		if err != nil {
			return err
		}
		// Each run also covers what has been issued since the last.
		return writeChanged(cmd, output, true, "The certificates are revoked, and their connections are closed.")
	}, &o, output)
}
