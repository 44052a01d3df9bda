package cli

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/machines"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/token"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

func tokenCommand() *cobra.Command {
	return parent("token", "Let machines whose names are not known yet become nodes", tokenCreateCommand(), tokenListCommand(), tokenRevokeCommand())
}

type tokenCreateOptions struct {
	out            string
	ttl            api.Duration
	uses           int
	format, output *outputFlag
}

func (o *tokenCreateOptions) AddFlags(fs *pflag.FlagSet) {
	o.output.AddFlags(fs)
	fs.StringVar(&o.out, "out", "", "the `file` to write; - is standard output")
	fs.TextVar(&o.ttl, "ttl", api.Duration(time.Hour), "how long machines can join with it, as a `duration` such as 30m or 90d")
	fs.IntVar(&o.uses, "uses", 0, "how many machines can join with it (default replicas)")
	fs.Var(o.format, "format", "token, or the user data of a machine that joins at its first boot: cloud-init or ignition")
	require(fs, "out")
}

func tokenCreateCommand() *cobra.Command {
	o := tokenCreateOptions{output: newResultFlag(), format: newOutputFlag(string(token.Plain), string(token.CloudInit), string(token.Ignition))}
	return clusterCommand(&cobra.Command{
		Use:   "create --out FILE",
		Short: "Write a token, or user data with one in it",
		Long: "Write a token, or user data with one in it. It takes the admin bundle, and a config with replicas.\n" +
			"A token is worth a host's bundle, which opens all data, so keep it as secret.",
		Example: `  etcdpivot token create --assets prod/admin --out token
  etcdpivot token create --assets prod/admin --format cloud-init --uses 3 --out user-data`,
	}, o.run, &o)
}

func (o *tokenCreateOptions) run(cmd *cobra.Command, c *admin.Cluster) error {
	if o.uses < 1 && cmd.Flags().Changed("uses") {
		return fail.Invalid.Errorf("--uses is %d; write 1 or more", o.uses)
	}
	if info, err := os.Stat(o.out); o.out == "" || err == nil && info.IsDir() {
		return fail.Invalid.Errorf("--out is %q; name a file", o.out)
	}
	created, content, err := machines.CreateToken(cmd.Context(), c, machines.TokenOptions{TTL: time.Duration(o.ttl), Uses: o.uses, Format: token.Format(o.format.value)})
	if err != nil {
		return err
	}
	report := cmd.OutOrStdout()
	if o.out == "-" {
		_, err = report.Write(content)
		report = cmd.ErrOrStderr()
	} else {
		err = atomicfile.Write(o.out, content, atomicfile.Secret)
	}
	if err != nil {
		return err
	}
	type result struct {
		Changed bool `json:"changed"`
		machines.Token
	}
	return write(report, o.output, result{true, created}, func(w io.Writer, r result) {
		fmt.Fprintf(w, "The token %s can be used %d times, until %s. Keep it as secret as a host's bundle.\n", r.ID, r.Uses, r.Expires.Format(time.RFC3339))
	})
}

func tokenListCommand() *cobra.Command {
	output := newResultFlag()
	return clusterCommand(&cobra.Command{
		Use:     "list",
		Short:   "List the tokens, with how often each has been used",
		Example: "  etcdpivot token list",
	}, func(cmd *cobra.Command, c *admin.Cluster) error {
		tokens, err := machines.Tokens(cmd.Context(), c)
		if err != nil {
			return err
		}
		return write(cmd.OutOrStdout(), output, tokens, func(w io.Writer, tokens []machines.Token) {
			table := newTable(w)
			defer table.Flush()
			fmt.Fprintln(table, "ID\tSTATE\tUSED\tEXPIRES")
			for _, t := range tokens {
				fmt.Fprintf(table, "%s\t%s\t%d of %d\t%s\n", t.ID, t.State, t.Used, t.Uses, t.Expires.Format(time.RFC3339))
			}
		})
	}, output)
}

func tokenRevokeCommand() *cobra.Command {
	output := newResultFlag()
	return clusterCommand(&cobra.Command{
		Use:     "revoke ID",
		Short:   "Let no further machine join with a token; those that have joined stay",
		Example: "  etcdpivot token revoke k3xq7mfa --assets prod/admin",
		Args:    cobra.ExactArgs(1),
	}, func(cmd *cobra.Command, c *admin.Cluster) error {
		changed, err := machines.RevokeToken(cmd.Context(), c, cmd.Flags().Arg(0))
		if err != nil {
			return err
		}
		return writeChanged(cmd, output, changed, "The token is revoked.")
	}, output)
}
