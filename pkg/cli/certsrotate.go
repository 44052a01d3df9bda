package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/certs"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

type certsRotateOptions struct {
	certs.RootOptions
	join                         joinFlag
	output                       *outputFlag
	issuers, admin, root, finish bool
}

func (o *certsRotateOptions) AddFlags(fs *pflag.FlagSet) {
	o.join.AddFlags(fs)
	o.output.AddFlags(fs)
	fs.BoolVar(&o.issuers, "issuers", false, "replace each host's issuer too; takes the admin bundle")
	fs.BoolVar(&o.admin, "admin", false, "only renew the admin certificate from the root key, even if it has expired")
	fs.BoolVar(&o.root, "root", false, "replace the root CA")
	fs.StringVar(&o.CA.Cert, "ca-cert", "", "with --root, the `file` of the new root (default a new one)")
	fs.StringVar(&o.CA.Key, "ca-key", "", "with --root, the `file` of that root's key")
	fs.BoolVar(&o.PrepareOnly, "prepare", false, "with --root, stop while both roots are accepted, so that consumers can change over")
	fs.BoolVar(&o.MayCutOff, "yes", false, "with --root, accept that consumers with a certificate from the old root are cut off")
	fs.BoolVar(&o.finish, "finish", false, "with --root, confirm that every client has restarted, and stop presenting the old chain")
	fs.StringVar(&o.Out, "out", "", "with --root on a node, write a new admin bundle to this `directory`, in place of a lost one")
}

func certsRotateCommand() *cobra.Command {
	o := certsRotateOptions{output: newResultFlag()}
	cmd := command(&cobra.Command{
		Use:   "rotate",
		Short: "Give every host new leaves or a new issuer, renew the admin certificate, or replace the root",
		Long: "Give every host new leaf certificates, with new keys. No request fails, and it is safe to run again.\n" +
			"What it replaces is revoked after ten minutes without use. For a bundle that was stolen, run \"etcdpivot apply --reissue\".",
		Example: `  etcdpivot certs rotate
  etcdpivot certs rotate --issuers --assets prod/admin
  etcdpivot certs rotate --admin --assets prod/admin
  etcdpivot certs rotate --root --assets prod/admin`,
	}, o.run, &o, new(timeoutFlag))
	cmd.MarkFlagsMutuallyExclusive("issuers", "admin", "root")
	cmd.MarkFlagsMutuallyExclusive("finish", "prepare")
	cmd.MarkFlagsMutuallyExclusive("finish", "ca-cert")
	cmd.MarkFlagsRequiredTogether("ca-cert", "ca-key")
	return cmd
}

func (o *certsRotateOptions) run(cmd *cobra.Command, _ []string) error {
	switch stray := firstGiven(cmd, "ca-cert", "prepare", "yes", "finish", "out"); {
	case stray != "" && !o.root:
		return fail.Invalid.Errorf("--%s belongs to --root; add that, or leave it out", stray)
	case cmd.Flags().Changed("ca-cert") && (o.CA.Cert == "" || o.CA.Key == ""):
		return fail.Invalid.Errorf("--ca-cert or --ca-key is empty; name both files, or leave both out to have a root made")
	case o.finish:
		return withCluster(cmd, o.join, o.finishRoot)
	case o.root:
		return o.rotateRoot(cmd)
	case o.admin:
		file, notAfter, err := certs.RotateAdmin(cmd.Context(), target(cmd, o.join...))
		if err != nil {
			return err
		}
		return writeChanged(cmd, o.output, true, fmt.Sprintf("%s has a new key, and runs until %s.", file, notAfter.Format(time.DateOnly)))
	}
	rotate, what := certs.RotateLeaves, "new leaves"
	if o.issuers {
		rotate, what = certs.RotateIssuers, "a new issuer and new leaves"
	}
	done, err := rotate(cmd.Context(), target(cmd, o.join...))
	if len(done) == 0 {
		return err
	}
	type result struct {
		Changed bool     `json:"changed"`
		Hosts   []string `json:"hosts"`
	}
	return cmp.Or(err, write(cmd.OutOrStdout(), o.output, result{true, done}, func(w io.Writer, _ result) {
		for _, name := range done {
			fmt.Fprintf(w, "%s has %s.\n", name, what)
		}
	}))
}

func (o *certsRotateOptions) rotateRoot(cmd *cobra.Command) error {
	rotated, err := certs.RotateRoot(cmd.Context(), target(cmd, o.join...), o.RootOptions)
	if rotated == nil {
		return err
	}
	return cmp.Or(err, write(cmd.OutOrStdout(), o.output, rotated, func(w io.Writer, r *certs.RootRotated) {
		switch r.Stage {
		case api.RotationPrepared:
			fmt.Fprintf(w, "The hosts accept the new root %.12s beside the old one. Run this again without --prepare to end the old one.\n", r.Root)
		case api.RotationSwitched:
			fmt.Fprintf(w, "The hosts accept only the new root %.12s. They still present the old chain too, for clients that trust only the old root.\n", r.Root)
			fmt.Fprintln(w, `Restart kube-apiserver on each node and every other consumer, and then run "etcdpivot certs rotate --root --finish".`)
		default:
			fmt.Fprintf(w, "%.12s is the root already.\n", r.Root)
		}
		if len(r.Consumers) > 0 {
			fmt.Fprintf(w, "These consumers need a new certificate from \"etcdpivot certs issue\": %s.\n", strings.Join(r.Consumers, ", "))
		}
		if o.Out != "" {
			fmt.Fprintf(w, "%s is the new admin bundle. Move it off this machine, because it holds the root's key.\n", o.Out)
		}
	}))
}

func (o *certsRotateOptions) finishRoot(cmd *cobra.Command, c *admin.Cluster) error {
	changed, err := certs.FinishRotation(cmd.Context(), c)
	if err != nil {
		return err
	}
	return writeChanged(cmd, o.output, changed, "The hosts present only the new root's chain.")
}

func certsConsentCommand() *cobra.Command {
	output := newResultFlag()
	return command(&cobra.Command{
		Use:     "consent FINGERPRINT",
		Short:   "Consent on this node to a new root, which replaces a lost admin bundle",
		Example: "  sudo etcdpivot certs consent \"$FINGERPRINT\"   # which \"certs rotate --root --out\" has printed",
		Args:    cobra.ExactArgs(1),
	}, func(cmd *cobra.Command, args []string) error {
		if err := certs.Consent(target(cmd), args[0]); err != nil {
			return err
		}
		return writeChanged(cmd, output, true, "This node consents to that root for the next hour.")
	}, output)
}
