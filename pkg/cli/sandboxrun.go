package cli

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/demo"
)

func sandboxRunCommand() *cobra.Command {
	var o sandboxOptions
	return command(&cobra.Command{
		Use:   "run",
		Short: "Run an install under load: narrate it, verify it, and tear it down",
		Example: `  etcdpivot sandbox run --kube-bin-dir /opt/kubernetes/bin
  etcdpivot sandbox run --no-kube --nodes 5`,
	}, func(cmd *cobra.Command, _ []string) (err error) {
		ctx := cmd.Context()
		o.HoldAt = api.StageStartBootstrap
		s, err := demo.Start(ctx, o.Options)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, s.Close()) }()
		checks, err := demo.Run(ctx, s, cmd.ErrOrStderr())
		if errors.Is(context.Cause(ctx), errInterrupted) {
			return errInterrupted
		}
		if err == nil {
			err = summarize(cmd.OutOrStdout(), checks)
		}
		if err != nil {
			fmt.Fprint(cmd.ErrOrStderr(), s.Tails())
		}
		return err
	}, &o)
}

func summarize(w io.Writer, checks []demo.Check) (err error) {
	table := newTable(w)
	defer table.Flush()
	fmt.Fprintln(table)
	for _, c := range checks {
		if c.Err != nil {
			err = errors.New("an invariant broke")
			fmt.Fprintf(table, "BROKEN\t%s\t%v\n", c.Name, c.Err)
		} else {
			fmt.Fprintf(table, "ok\t%s\t%s\n", c.Name, c.Evidence)
		}
	}
	return err
}
