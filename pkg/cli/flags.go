package cli

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

func assets(cmd *cobra.Command) string {
	return cmp.Or(cmd.Flag("assets").Value.String(), os.Getenv("ETCDPIVOT_ASSETS"), api.DefaultAssets)
}

// joinFlag is --join.
type joinFlag []string

func (j *joinFlag) addTo(cmd *cobra.Command) {
	cmd.Flags().Var(j, "join", "the address or DNS name of a host of the cluster, if the config has none (repeatable)")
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

// outputFlag is -o. The first of its formats is the default.
type outputFlag struct {
	value   string
	formats []string
}

func addOutputFlag(cmd *cobra.Command, formats ...string) *outputFlag {
	o := &outputFlag{formats[0], formats}
	cmd.Flags().VarP(o, "output", "o", strings.Join(formats, ", "))
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp))
	return o
}

func (o *outputFlag) String() string { return o.value }
func (o *outputFlag) Type() string   { return "format" }

func (o *outputFlag) Set(value string) error {
	if !slices.Contains(o.formats, value) {
		return fmt.Errorf("write %s", strings.Join(o.formats, " or "))
	}
	o.value = value
	return nil
}

// write prints value in the chosen format, and as text by the given function.
func write[T any](w io.Writer, o *outputFlag, value T, text func(io.Writer, T)) error {
	switch o.value {
	case "json":
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		return encoder.Encode(value)
	case "yaml":
		data, err := yaml.Marshal(value)
		if err == nil {
			_, err = w.Write(data)
		}
		return err
	}
	text(w, value)
	return nil
}

// timeoutFlag is --timeout, where 0 is none.
type timeoutFlag time.Duration

func (t *timeoutFlag) addTo(cmd *cobra.Command) {
	cmd.Flags().Var(t, "timeout", "give up after this long, such as 30m; 0 waits for ever")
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

func (t *timeoutFlag) limit(ctx context.Context) (context.Context, context.CancelFunc) {
	if *t == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, time.Duration(*t), fmt.Errorf("timed out after %s", t))
}

func require(cmd *cobra.Command, flags ...string) {
	for _, name := range flags {
		_ = cmd.MarkFlagRequired(name)
	}
}

// configFile is a config as it was read, which is valid.
type configFile struct {
	*api.Cluster
	text []byte
}

// readConfig reads a file, or standard input for "-", and prints the config's warnings.
func readConfig(cmd *cobra.Command, path string, purpose api.Purpose) (configFile, error) {
	const cure = "%w; give --config the path of a config file"
	source, name := cmd.InOrStdin(), "stdin"
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return configFile{}, fail.Invalid.Errorf(cure, err)
		}
		defer file.Close()
		source, name = file, path
	}
	var text bytes.Buffer
	cfg, err := api.Read(io.TeeReader(source, &text), name, purpose)
	if _, bad := errors.AsType[api.Problems](err); bad {
		return configFile{}, err
	} else if err != nil {
		return configFile{}, fail.Invalid.Errorf(cure, err)
	}
	for _, warning := range cfg.Warnings() {
		fmt.Fprintln(cmd.ErrOrStderr(), "Warning: "+warning)
	}
	return configFile{cfg, text.Bytes()}, nil
}

// over returns the config with the images of the running one where the file leaves them out.
func (f configFile) over(running *api.Cluster) (*api.Cluster, error) {
	return api.ReadOver(bytes.NewReader(f.text), "", api.ForRunning, running)
}
