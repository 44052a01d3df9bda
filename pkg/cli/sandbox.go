package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/self"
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

func (o *sandboxOptions) start(ctx context.Context) (s *sandbox.Sandbox, err error) {
	if o.Nodes < 1 {
		return nil, fail.Invalid.Errorf("--nodes is %d; write 1, 3 or 5", o.Nodes)
	}
	// For a program that only imports this package, the sandbox looks for etcdpivot by itself.
	if self.IsEtcdpivot() {
		if o.Binary, err = self.Binary(); err != nil {
			return nil, err
		}
	}
	if s, err = sandbox.Start(ctx, o.Options); err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return s, err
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
	ctx := cmd.Context()
	if o.Detach = true; o.Dir == "" {
		return fail.Invalid.Errorf("--dir is empty; name a new directory")
	}
	s, err := o.start(ctx)
	if err != nil {
		return err
	}
	stage := cmp.Or(o.HoldAt, api.StageComplete)
	where := "at " + string(stage)
	switch stage {
	case api.StageStartBootstrap:
	case api.StageHandOver:
		where = "held before " + string(stage)
		_, err = s.WaitFor(ctx, func(s api.Status) bool { return s.Is(api.ConditionNodesServing) })
	default:
		_, err = s.Wait(ctx, stage)
	}
	if err != nil {
		fmt.Fprint(cmd.ErrOrStderr(), s.Tails())
		return errors.Join(err, s.Close())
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

func eachHost(s *sandbox.Sandbox, names []string, do func(*sandbox.Host) error) (err error) {
	for _, name := range names {
		if !s.Host(name).Address().IsValid() {
			return fail.Invalid.Errorf("the sandbox has no host %q; name %s, %s or a node such as cp-1", name, sandbox.ClientHost, api.BootstrapName)
		}
	}
	for _, name := range names {
		err = errors.Join(err, do(s.Host(name)))
	}
	return err
}

func sandboxFaultCommand(name, short string, do func(*sandbox.Host) error) *cobra.Command {
	return attached(&cobra.Command{
		Use: name + " HOST...", Short: short, Example: "  etcdpivot sandbox " + name + " --dir /tmp/demo cp-2", Args: cobra.MinimumNArgs(1),
	}, func(_ *cobra.Command, s *sandbox.Sandbox, names []string) error { return eachHost(s, names, do) })
}

func sandboxStartCommand() *cobra.Command {
	return attached(&cobra.Command{
		Use: "start [HOST...]", Short: "Start the etcdpivot of hosts, or with no host let a held install go on",
		Long: "Start the etcdpivot of hosts, or with no host let a held install go on.\n" +
			"A node that apply has added is given a host first, at its address in the config.",
		Example: "  etcdpivot sandbox start --dir /tmp/demo cp-2",
		Args:    cobra.ArbitraryArgs,
	}, func(cmd *cobra.Command, s *sandbox.Sandbox, names []string) error {
		if len(names) == 0 {
			return s.Resume(cmd.Context())
		}
		for _, name := range names {
			if cfg, err := api.ReadFile(s.Host(name).Assets()+"/cluster.yaml", api.ForRunning); err == nil && !s.Host(name).Address().IsValid() {
				node, _ := cfg.Node(name)
				if _, err := s.AddHost(name, node.Address); err != nil {
					return err
				}
			}
		}
		return eachHost(s, names, func(h *sandbox.Host) error {
			if s.Running(h.Name) {
				return nil
			}
			return h.Start()
		})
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
		if binary, err := self.Binary(); err == nil && args[0] == "etcdpivot" {
			args[0] = binary
		}
		return eachHost(s, []string{o.host}, func(h *sandbox.Host) error {
			p, err := h.Spawn(sandbox.Command{Args: args, Env: h.Env(), Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr})
			if err != nil {
				return err
			}
			defer context.AfterFunc(cmd.Context(), func() { _ = p.Signal(syscall.SIGTERM) })()
			code, err := p.Wait(context.WithoutCancel(cmd.Context()))
			return cmp.Or(err, error(exitCode(code)))
		})
	}, &o)
}
