package cli

import (
	"cmp"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
)

func certsCommand() *cobra.Command {
	return parent("certs", "Show, issue and rotate certificates", certsStatusCommand(), certsIssueCommand(), certsRotateCommand())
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
	output := newOutputFlag("text", "json")
	cmd := command(&cobra.Command{
		Use:   "status",
		Short: "Show when the certificates of this bundle and of every host end",
		Long: "Show when the certificates of this bundle and of every host end.\n" +
			"It exits 1 if one has expired or cannot be read, or if a host does not answer.",
		Example: `  etcdpivot certs status --assets prod/admin
  etcdpivot certs status --local -o json`,
	}, func(cmd *cobra.Command, _ []string) error {
		certs, err := admin.CertificateStatus(cmd.Context(), target(cmd, o.join...), o.local)
		if certs == nil {
			return err
		}
		return cmp.Or(write(cmd.OutOrStdout(), output, certs, certsText), err)
	}, &o, output)
	cmd.MarkFlagsMutuallyExclusive("local", "join")
	return cmd
}

func certsText(w io.Writer, certs *admin.Certificates) {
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
	if warnings != "" {
		fmt.Fprint(table, "\n"+warnings)
	}
}

type certsIssueOptions struct{ admin.IssueOptions }

func (o *certsIssueOptions) AddFlags(fs *pflag.FlagSet) {
	fs.StringVar(&o.Name, "name", "", "who the certificate is for")
	fs.StringVar(&o.Dir, "out", "", "the directory to write to")
	fs.TextVar(&o.Lifetime, "lifetime", api.Duration(pki.LeafLifetime), "how long it lasts, as a `duration` such as 12h or 90d")
	require(fs, "name", "out")
}

func certsIssueCommand() *cobra.Command {
	var o certsIssueOptions
	return command(&cobra.Command{
		Use:   "issue --name NAME --out DIR",
		Short: "Write a certificate that opens etcd's client port, and no other",
		Long: "Write ca.crt, tls.crt and tls.key for another consumer of etcd, which can then read and write all data.\n" +
			"With a host's bundle its issuer signs, and the certificate is revoked when that host is removed or reissued.\n" +
			"With the admin bundle the root signs, and it cannot be revoked. To renew it, run this again.",
		Example: "  etcdpivot certs issue --name cilium --out cilium-etcd --lifetime 90d",
	}, o.run, &o)
}

func (o *certsIssueOptions) run(cmd *cobra.Command, _ []string) error {
	issued, err := admin.IssueCertificate(target(cmd), o.IssueOptions)
	if err != nil {
		return err
	}
	revocation := "The root signed it, so it cannot be revoked. One that is issued with a host's bundle can."
	if issued.Host != "" {
		revocation = fmt.Sprintf(`It is revoked with the bundle of %[1]s: by removing that host, or by "etcdpivot apply --reissue %[1]s".`, issued.Host)
	}
	fmt.Fprintf(cmd.OutOrStdout(), "%s\n%s\n%s\nIt runs until %s, and nothing renews it.\n%s\n",
		issued.CAFile, issued.Files.Cert, issued.Files.Key, issued.NotAfter.Format(time.RFC3339), revocation)
	return nil
}

type certsRotateOptions struct {
	join           joinFlag
	issuers, admin bool
}

func (o *certsRotateOptions) AddFlags(fs *pflag.FlagSet) {
	o.join.AddFlags(fs)
	fs.BoolVar(&o.issuers, "issuers", false, "replace each host's issuer too; takes the admin bundle")
	fs.BoolVar(&o.admin, "admin", false, "only renew the admin certificate from the root key, even if it has expired")
}

func certsRotateCommand() *cobra.Command {
	var o certsRotateOptions
	cmd := command(&cobra.Command{
		Use:   "rotate",
		Short: "Give every host new leaves or a new issuer, or renew the admin certificate",
		Long: "Give every host new leaf certificates, with new keys. Nothing restarts, and it is safe to run again.\n" +
			"No rotation revokes what it replaces. For a bundle that was stolen, run \"etcdpivot apply --reissue\".",
		Example: `  etcdpivot certs rotate
  etcdpivot certs rotate --issuers --assets prod/admin
  etcdpivot certs rotate --admin --assets prod/admin`,
	}, o.run, &o)
	cmd.MarkFlagsMutuallyExclusive("issuers", "admin")
	cmd.MarkFlagsMutuallyExclusive("join", "admin")
	return cmd
}

func (o *certsRotateOptions) run(cmd *cobra.Command, _ []string) error {
	if o.admin {
		file, notAfter, err := admin.RotateAdmin(target(cmd))
		if err == nil {
			fmt.Fprintf(cmd.OutOrStdout(), "%s has a new key, and runs until %s.\n", file, notAfter.Format(time.DateOnly))
		}
		return err
	}
	rotate, what := admin.RotateLeaves, "new leaves"
	if o.issuers {
		rotate, what = admin.RotateIssuers, "a new issuer and new leaves"
	}
	done, err := rotate(cmd.Context(), target(cmd, o.join...))
	for _, name := range done {
		fmt.Fprintf(cmd.OutOrStdout(), "%s has %s.\n", name, what)
	}
	return err
}
