package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

func certsRotateCommand() *cobra.Command {
	var join joinFlag
	var issuers, admin bool
	cmd := &cobra.Command{
		Use:   "rotate",
		Short: "Give every host new leaves or a new issuer, or renew the admin certificate",
		Long: "Give every host new leaf certificates, with new keys. Nothing restarts, and it is safe to run again.\n" +
			"No rotation revokes what it replaces. For a bundle that was stolen, run \"etcdpivot apply --reissue\".",
		Example: `  etcdpivot certs rotate
  etcdpivot certs rotate --issuers --assets prod/admin
  etcdpivot certs rotate --admin --assets prod/admin`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			b, err := bundle.Open(assets(cmd))
			switch {
			case err != nil:
				return err
			case !issuers && !admin:
				return rotateHosts(cmd, b, join, "new leaves", func(ctx context.Context, _ string, conn rpc.Conn) error {
					return agentapi.RotateLeaves.Send(ctx, conn, rpc.None{})
				})
			case b.HostName != "":
				return fail.Denied.Errorf("%s is the bundle of %s, and this takes the root key; point --assets at the admin bundle", b.Dir, b.HostName)
			}
			root, err := b.LoadRoot(b.Config())
			if err != nil {
				return err
			}
			if admin {
				return rotateAdmin(cmd, b, root)
			}
			return rotateHosts(cmd, b, join, "a new issuer and new leaves", func(ctx context.Context, host string, conn rpc.Conn) error {
				return rotateIssuer(ctx, root, b.Config().Name, host, conn)
			})
		},
	}
	join.addTo(cmd)
	cmd.Flags().BoolVar(&issuers, "issuers", false, "replace each host's issuer too; takes the admin bundle")
	cmd.Flags().BoolVar(&admin, "admin", false, "only renew the admin certificate from the root key, even if it has expired")
	cmd.MarkFlagsMutuallyExclusive("issuers", "admin")
	cmd.MarkFlagsMutuallyExclusive("join", "admin")
	return cmd
}

func rotateHosts(cmd *cobra.Command, b *bundle.Bundle, join []string, what string, rotate func(context.Context, string, rpc.Conn) error) error {
	if err := checkAdminBundle(cmd.ErrOrStderr(), b); err != nil {
		return err
	}
	outcomes, err := visitHosts(cmd.Context(), b, join, rotate)
	if err != nil {
		return err
	}
	var missed agentapi.Unanswered
	for _, o := range outcomes {
		if o.err != nil {
			missed = append(missed, fmt.Sprintf("%s: %v", o.name, o.err))
		} else {
			fmt.Fprintf(cmd.OutOrStdout(), "%s has %s.\n", o.name, what)
		}
	}
	if len(missed) > 0 {
		return errors.New("not every host is done (" + missed.String() + "); mend that, and run this again")
	}
	return nil
}

func rotateIssuer(ctx context.Context, root pki.Pair, cluster, host string, conn rpc.Conn) error {
	offer, err := agentapi.RequestIssuer.Call(ctx, conn, rpc.None{})
	if err != nil {
		return err
	}
	cert, err := root.Grant(offer, cluster, host)
	if err != nil {
		return err
	}
	return agentapi.AcceptIssuer.Send(ctx, conn, cert.Raw)
}

func rotateAdmin(cmd *cobra.Command, b *bundle.Bundle, root pki.Pair) error {
	admin, err := b.Admin().Rotate(root, pki.Admin(b.Config().Name))
	if err != nil {
		return err
	}
	fmt.Fprintf(cmd.OutOrStdout(), "%s has a new key, and runs until %s.\n", b.Admin().Cert, chainEnd(admin, root.Cert()).Format(time.DateOnly))
	warnOfEnds(cmd.ErrOrStderr(), b.AdminCertificates())
	return nil
}
