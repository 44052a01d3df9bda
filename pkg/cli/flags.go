package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/cluster"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

// joinFlag is --join.
type joinFlag []string

func (j *joinFlag) AddFlags(fs *pflag.FlagSet) {
	fs.Var(j, "join", "the address or DNS name of a host of the cluster, if the config has none (repeatable)")
}

func (j *joinFlag) String() string { return strings.Join(*j, ",") }
func (j *joinFlag) Type() string   { return "host" }

func (j *joinFlag) Set(value string) error {
	for host := range strings.SplitSeq(value, ",") {
		if err := api.CheckJoinHost(host); err != nil {
			return err
		}
		*j = append(*j, host)
	}
	return nil
}

// timeoutFlag is --timeout, where 0 is none.
type timeoutFlag time.Duration

func (t *timeoutFlag) AddFlags(fs *pflag.FlagSet) {
	fs.Var(t, "timeout", "give up after this long, such as 30m; 0 waits for ever")
}

func (t *timeoutFlag) String() string { return time.Duration(*t).String() }
func (t *timeoutFlag) Type() string   { return "duration" }

func (t *timeoutFlag) Set(value string) error {
	d, err := time.ParseDuration(value)
	if err != nil || d < 0 {
		return errors.New("write a duration with its unit, such as 90s or 30m")
	}
	*t = timeoutFlag(d)
	return nil
}

// limit gives even a 0 on the command line a deadline, because a workflow without one waits only for its usual time.
func (t *timeoutFlag) limit(ctx context.Context, given bool) (context.Context, context.CancelFunc) {
	const forever = 100 * 365 * 24 * time.Hour
	if *t == 0 && !given {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, cmp.Or(time.Duration(*t), forever), fmt.Errorf("timed out after %s", t))
}

// dataDirFlag is --data-dir.
type dataDirFlag struct{ path string }

func (d *dataDirFlag) AddFlags(fs *pflag.FlagSet) {
	fs.StringVar(&d.path, "data-dir", "", "the member's data directory (default storage.dataDir)")
}

// hostOptions override what a host's bundle says.
type hostOptions struct {
	dataDir    dataDirFlag
	kubeconfig string
	join       joinFlag
}

func (o *hostOptions) AddFlags(fs *pflag.FlagSet) {
	o.dataDir.AddFlags(fs)
	o.join.AddFlags(fs)
	fs.StringVar(&o.kubeconfig, "kubeconfig", "", "the kubeconfig to publish with, which may appear later (default publish.kubeconfig)")
}

func require(fs *pflag.FlagSet, names ...string) {
	for _, name := range names {
		_ = cobra.MarkFlagRequired(fs, name)
	}
}

// firstGiven returns the first of these flags that is on the command line, or "".
func firstGiven(cmd *cobra.Command, flags ...string) string {
	for _, name := range flags {
		if cmd.Flag(name).Changed {
			return name
		}
	}
	return ""
}

// openInput opens a file that a flag names, which is standard input for "-", and returns what messages call it.
func openInput(cmd *cobra.Command, path string) (io.ReadCloser, string, error) {
	if path == "-" {
		return io.NopCloser(cmd.InOrStdin()), "stdin", nil
	}
	file, err := os.Open(path)
	return file, path, err
}

// readConfig reads the file of --config.
func readConfig(cmd *cobra.Command, path string, purpose api.Purpose) (*cluster.ConfigFile, error) {
	const cure = "%w; give --config the path of a config file"
	source, name, err := openInput(cmd, path)
	if err != nil {
		return nil, fail.Invalid.Errorf(cure, err)
	}
	defer source.Close()
	config, err := cluster.ReadConfig(source, name, purpose, console{cmd.ErrOrStderr()})
	if _, bad := errors.AsType[api.Problems](err); err != nil && !bad {
		return nil, fail.Invalid.Errorf(cure, err)
	}
	return config, err
}
