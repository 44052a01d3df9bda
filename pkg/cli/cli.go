// Package cli is the command line. Each command parses its flags, calls a workflow, and prints the result.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"syscall"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/server"
	"github.com/etcdpivot/etcdpivot/pkg/internal/netlab"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/logsink"
	"github.com/etcdpivot/etcdpivot/pkg/internal/version"
)

// The exit codes.
const (
	exitDone   = 0
	exitFailed = 1
	exitUsage  = 2
	exitUnsafe = 3
)

// exitCode ends a command with that code and no message, because the command has printed its own.
type exitCode int

func (e exitCode) Error() string { return fmt.Sprintf("exit code %d", int(e)) }

var errInterrupted = errors.New("interrupted")

// Main runs one command, and returns its exit code.
func Main(args []string, stdout, stderr io.Writer) int {
	defer klog.Flush()
	root, started := newRoot(), false
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	ctx, stop := context.WithCancelCause(context.Background())
	defer stop(nil)
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		if err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups()); err != nil {
			return err
		}
		started = true
		if runtime.GOOS != "linux" && slices.Contains([]string{"install", "bootstrap", "node", "join", "uninstall"}, cmd.Name()) {
			return fail.Invalid.Errorf("this is for the cluster's hosts, which run Linux; run it there")
		}
		if !cmd.Hidden {
			interruptOnSignal(ctx, stop)
		}
		return nil
	}

	cmd, err := root.ExecuteContextC(ctx)
	if code, said := errors.AsType[exitCode](err); said || err == nil {
		return int(code)
	}
	if problems, ok := errors.AsType[api.Problems](err); ok {
		fmt.Fprintln(stderr, problems)
		return exitUsage
	}
	fmt.Fprintf(stderr, "%s: %v\n", cmd.CommandPath(), err)
	if errors.Is(err, bundle.ErrNone) && os.Getenv(sandboxVar) != "" {
		fmt.Fprintln(stderr, `To reach the sandbox, put "etcdpivot sandbox exec --" before the command.`)
	}
	switch {
	case !started:
		fmt.Fprintf(stderr, "See \"%s --help\".\n", cmd.CommandPath())
		return exitUsage
	case fail.Invalid.Is(err):
		return exitUsage
	case fail.Refusal(err):
		return exitUnsafe
	}
	return exitFailed
}

// interruptOnSignal lets the first signal end the command in good order, and a second end it at once.
func interruptOnSignal(ctx context.Context, interrupt context.CancelCauseFunc) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	// Under nohup, a lost ssh connection must not stop what may be the only voter.
	if !signal.Ignored(syscall.SIGHUP) {
		signal.Notify(signals, syscall.SIGHUP)
	}
	go func() {
		defer signal.Stop(signals)
		select {
		case <-signals:
			interrupt(errInterrupted)
		case <-ctx.Done():
		}
	}()
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "etcdpivot",
		Short: "Start etcd on a temporary host, move it onto the control-plane nodes, and keep it healthy there",
		Example: `  # See a whole install on this machine
  etcdpivot sandbox run --no-kube`,
		Version:       version.Version,
		SilenceErrors: true, SilenceUsage: true,
	}
	root.PersistentFlags().String("assets", "", "the bundle to use (default $ETCDPIVOT_ASSETS, then "+api.DefaultAssets+")")
	root.PersistentFlags().AddGoFlag(logsink.KlogFlags().Lookup("v"))
	root.PersistentFlags().Lookup("v").Usage = "log verbosity: 1 adds etcd's warnings, 2 all its log"

	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Install:", []*cobra.Command{renderCommand(), imageCommand(), installCommand(), bootstrapCommand(), releaseCommand()}},
		{"Let machines come and go:", []*cobra.Command{tokenCommand(), joinCommand(), leaveCommand(), cordonCommand(), uncordonCommand(), uninstallCommand()}},
		{"Move in and out:", []*cobra.Command{adoptCommand(), ejectCommand()}},
		{"Run on each node:", []*cobra.Command{nodeCommand(), gatewayCommand()}},
		{"Look:", []*cobra.Command{statusCommand(), waitCommand(), doctorCommand(), configCommand(), envCommand(), replicasCommand()}},
		{"Change:", []*cobra.Command{applyCommand(), certsCommand(), defragCommand(), setAsideCommand(), unpublishCommand()}},
		{"Back up and restore:", []*cobra.Command{snapshotCommand(), usesS3(restoreCommand()), recoverCommand()}},
		{"Test:", []*cobra.Command{sandboxCommand()}},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, cmd := range group.commands {
			cmd.GroupID = group.title
			root.AddCommand(cmd)
		}
	}
	root.AddCommand(versionCommand(), completionCommand(), hidden(process.Command, server.Main), hidden(netlab.Command, netlab.Supervise))
	return root
}

// NewCommand returns the tree of commands, for a program that documents them. Use Main to run one.
func NewCommand() *cobra.Command { return newRoot() }
