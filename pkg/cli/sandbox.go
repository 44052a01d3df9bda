package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/demo"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

const sandboxVar = "ETCDPIVOT_SANDBOX"

func sandboxCommand() *cobra.Command {
	return parent("sandbox", "Run a whole install on this machine, each host in a network namespace",
		sandboxRunCommand(), sandboxUpCommand(), sandboxEnvCommand(), sandboxExecCommand(), sandboxStartCommand(),
		sandboxFaultCommand("kill", "End the etcdpivot of hosts as a power cut would", (*sandbox.Host).Kill),
		sandboxFaultCommand("partition", "Silently drop all traffic to and from hosts", (*sandbox.Host).Partition),
		sandboxFaultCommand("heal", "End the partition of hosts", (*sandbox.Host).Heal),
		located(&cobra.Command{
			Use: "down", Short: "End every process of a sandbox, and remove its directory",
			Example: "  etcdpivot sandbox down --dir /tmp/demo", Args: cobra.NoArgs,
		}, func(_ *cobra.Command, dir string, _ []string) error { return sandbox.Remove(dir) }))
}

// sandboxOptions are those of the commands that make a sandbox.
type sandboxOptions struct{ sandbox.Options }

func (o *sandboxOptions) AddFlags(fs *pflag.FlagSet) {
	fs.IntVar(&o.Nodes, "nodes", 3, "1, 3 or 5")
	fs.BoolVar(&o.IPv6, "ipv6", false, "give the hosts IPv6 addresses")
	fs.BoolVar(&o.NoKube, "no-kube", false, "run no Kubernetes, and so publish nothing")
	fs.StringVar(&o.KubeBinDir, "kube-bin-dir", "", "where kube-apiserver and kube-controller-manager are (default $KUBE_BIN_DIR, then PATH)")
	new(timeoutFlag(5 * time.Minute)).AddFlags(fs)
}

type sandboxUpOptions struct{ sandboxOptions }

func (o *sandboxUpOptions) AddFlags(fs *pflag.FlagSet) {
	o.sandboxOptions.AddFlags(fs)
	fs.StringVar(&o.Dir, "dir", "", "a new or empty directory for the sandbox")
	fs.StringVar((*string)(&o.HoldAt), "hold", "", "hold the install at StartBootstrap, PublishEndpoints, ScaleUp or HandOver")
	require(fs, "dir")
}

func sandboxUpCommand() *cobra.Command {
	var o sandboxUpOptions
	return command(&cobra.Command{
		Use:   "up --dir DIR",
		Short: "Start a sandbox that keeps running, for shell tests",
		Example: `  etcdpivot sandbox up --dir /tmp/demo --hold ScaleUp
  etcdpivot sandbox start --dir /tmp/demo   # lets it go on`,
	}, o.run, &o)
}

func (o *sandboxUpOptions) run(cmd *cobra.Command, _ []string) error {
	if err := demo.Up(cmd.Context(), o.Options, cmd.ErrOrStderr()); err != nil {
		return err
	}
	where := "at " + string(cmp.Or(o.HoldAt, api.StageComplete))
	if o.HoldAt == api.StageHandOver {
		where = "held before " + string(o.HoldAt)
	}
	fmt.Fprintf(cmd.OutOrStdout(), "The sandbox is up, %s. For etcdctl and kubectl:\n  eval \"$(etcdpivot sandbox env --dir %s)\"\n",
		where, shellQuote(o.Dir))
	return nil
}

// sandboxDirFlag is the --dir of a sandbox that exists.
type sandboxDirFlag struct{ path string }

func (d *sandboxDirFlag) AddFlags(fs *pflag.FlagSet) {
	fs.StringVar(&d.path, "dir", "", "the sandbox's directory (default $ETCDPIVOT_SANDBOX)")
}

// located gives cmd the flag --dir, and runs it with that directory.
func located(cmd *cobra.Command, run func(cmd *cobra.Command, dir string, args []string) error, options ...flagAdder) *cobra.Command {
	var given sandboxDirFlag
	return command(cmd, func(cmd *cobra.Command, args []string) error {
		dir := cmp.Or(given.path, os.Getenv(sandboxVar))
		if dir == "" {
			return fail.Invalid.Errorf("no sandbox is named; pass --dir")
		}
		return run(cmd, dir, args)
	}, append(options, &given)...)
}

// attached runs cmd with the sandbox in that directory.
func attached(cmd *cobra.Command, run func(*cobra.Command, *sandbox.Sandbox, []string) error, options ...flagAdder) *cobra.Command {
	return located(cmd, func(cmd *cobra.Command, dir string, args []string) error {
		s, err := sandbox.Attach(dir)
		if err != nil {
			return err
		}
		return run(cmd, s, args)
	}, options...)
}

func sandboxFaultCommand(name, short string, do func(*sandbox.Host) error) *cobra.Command {
	return attached(&cobra.Command{
		Use: name + " HOST...", Short: short, Example: "  etcdpivot sandbox " + name + " --dir /tmp/demo cp-2", Args: cobra.MinimumNArgs(1),
	}, func(_ *cobra.Command, s *sandbox.Sandbox, names []string) error { return demo.EachHost(s, names, do) })
}

func sandboxStartCommand() *cobra.Command {
	return attached(&cobra.Command{
		Use: "start [HOST...]", Short: "Start the etcdpivot of hosts, or with no host let a held install go on",
		Long: "Start the etcdpivot of hosts, or with no host let a held install go on.\n" +
			"A node that apply has added is given a host first, at its address in the config.",
		Example: "  etcdpivot sandbox start --dir /tmp/demo cp-2",
		Args:    cobra.ArbitraryArgs,
	}, func(cmd *cobra.Command, s *sandbox.Sandbox, names []string) error {
		return demo.StartHosts(cmd.Context(), s, names)
	})
}

func sandboxEnvCommand() *cobra.Command {
	return attached(&cobra.Command{
		Use: "env", Short: "Print the settings with which etcdctl and kubectl reach a sandbox",
		Example: `  eval "$(etcdpivot sandbox env --dir /tmp/demo)"`, Args: cobra.NoArgs,
	}, func(cmd *cobra.Command, s *sandbox.Sandbox, _ []string) error {
		printExports(cmd.OutOrStdout(), s.Env())
		return nil
	})
}

type sandboxExecOptions struct{ host string }

func (o *sandboxExecOptions) AddFlags(fs *pflag.FlagSet) {
	fs.StringVar(&o.host, "host", sandbox.ClientHost, "where to run it; the client host has the admin bundle")
	fs.SetInterspersed(false)
}

func sandboxExecCommand() *cobra.Command {
	var o sandboxExecOptions
	return attached(&cobra.Command{
		Use: "exec [--host HOST] -- PROGRAM [ARG...]", Short: "Run a program on a host of a sandbox, with that host's bundle",
		Example: `  etcdpivot sandbox exec --dir /tmp/demo -- etcdpivot status
  etcdpivot sandbox exec --dir /tmp/demo --host cp-1 -- etcdctl endpoint status`,
		Args: cobra.MinimumNArgs(1),
	}, func(cmd *cobra.Command, s *sandbox.Sandbox, args []string) error {
		code, err := demo.Exec(cmd.Context(), s, o.host, args)
		return cmp.Or(err, error(exitCode(code)))
	}, &o)
}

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
