package cli

import (
	"bufio"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/snapshots"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

type selectionOptions struct{ snapshots.Selection }

func (o *selectionOptions) AddFlags(fs *pflag.FlagSet) {
	fs.StringVar(&o.Prefix, "prefix", "", "only the keys that begin with this `text`")
	fs.StringVarP(&o.Namespace, "namespace", "n", "", "only this Kubernetes namespace, and what is in it")
}

func snapshotKeysCommand() *cobra.Command {
	var source sourceOptions
	var selection selectionOptions
	output := newResultFlag()
	return command(&cobra.Command{
		Use:   "keys",
		Short: "List the keys in a snapshot, or at a point of the archive",
		Example: `  etcdpivot snapshot keys --from backups/SNAPSHOT.db --prefix /registry/secrets/
  etcdpivot snapshot keys --store s3://backups/etcd --at -10m --namespace shop`,
	}, func(cmd *cobra.Command, _ []string) error {
		from, err := source.complete(cmd)
		if err != nil {
			return err
		}
		keys, err := snapshots.ListKeys(cmd.Context(), target(cmd), from, selection.Selection)
		if err != nil {
			return err
		}
		return write(cmd.OutOrStdout(), output, keys, keysText)
	}, &source, &selection, output)
}

// keysText quotes a key that would not stay on one line, or that a terminal would obey.
func keysText(w io.Writer, keys []string) {
	buffered := bufio.NewWriter(w)
	defer buffered.Flush()
	for _, key := range keys {
		if strings.ContainsFunc(key, unicode.IsControl) || !utf8.ValidString(key) {
			key = strconv.Quote(key)
		}
		fmt.Fprintln(buffered, key)
	}
}

func snapshotGetCommand() *cobra.Command {
	var source sourceOptions
	var selection selectionOptions
	output := newOutputFlag("yaml", "json", "raw")
	return command(&cobra.Command{
		Use:   "get [KEY...]",
		Short: "Print objects from a snapshot, or from a point of the archive",
		Long: "Print Kubernetes objects from a backup, in the form and order that \"kubectl apply\" needs. It needs no cluster.\n" +
			"With --prefix or --namespace it skips what Kubernetes makes again, and finished Jobs and Pods.\n" +
			"It exits with 1 if the output is not whole. -o raw prints the stored bytes exactly.",
		Example: `  etcdpivot snapshot get --from backups/SNAPSHOT.db /registry/configmaps/shop/prices
  etcdpivot snapshot get --at -10m --namespace shop | kubectl apply --server-side -f -`,
		Args: cobra.ArbitraryArgs,
	}, func(cmd *cobra.Command, keys []string) error {
		from, err := source.complete(cmd)
		selection.Keys = keys
		if err == nil && (len(keys) > 0) == (selection.Prefix+selection.Namespace != "") {
			err = fail.Invalid.Errorf("name the keys, or else give --prefix or --namespace")
		} else if err == nil && output.value == "raw" && len(keys) != 1 {
			err = fail.Invalid.Errorf("-o raw has nothing to put between two values; name one key")
		}
		if err != nil {
			return err
		}
		out := cmd.OutOrStdout()
		if output.value == "raw" {
			value, err := snapshots.ReadValue(cmd.Context(), target(cmd), from, keys[0])
			if err == nil {
				_, err = out.Write(value)
			}
			return err
		}
		var separator string
		return snapshots.ReadObjects(cmd.Context(), target(cmd), from, selection.Selection, func(o *unstructured.Unstructured) error {
			text, err := manifestText(o, output.value)
			if err != nil {
				return err
			}
			_, err = io.WriteString(out, separator+text)
			if output.value == "yaml" {
				separator = "---\n"
			}
			return err
		})
	}, &source, &selection, output)
}

// manifestText escapes the characters that JSON allows but that a terminal would obey, and that the YAML library
// would refuse or take for the end of a line.
func manifestText(o *unstructured.Unstructured, format string) (string, error) {
	var plain, escaped strings.Builder
	if err := write(&plain, newOutputFlag("json"), o.Object, nil); err != nil {
		return "", err
	}
	for _, r := range plain.String() {
		if r != '\n' && unicode.IsControl(r) || r == 0xfeff || r == 0xfffe || r == 0xffff {
			fmt.Fprintf(&escaped, `\u%04x`, r)
		} else {
			escaped.WriteRune(r)
		}
	}
	if format == "json" {
		return escaped.String(), nil
	}
	text, err := yaml.JSONToYAML([]byte(escaped.String()))
	if err != nil {
		// The library's error may quote the value.
		return "", fail.Failed.Errorf("the %q named %q cannot be written as YAML; use -o json", o.GetKind(), o.GetName())
	}
	return string(text), nil
}
