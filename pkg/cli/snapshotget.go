package cli

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/objects"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

type selectionOptions struct{ admin.Selection }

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
		keys := []string{}
		if err := admin.ReadKeys(cmd.Context(), target(cmd), from, selection.Selection, func(kv *mvccpb.KeyValue) error {
			keys = append(keys, string(kv.Key))
			return nil
		}); err != nil {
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
		Long: "Print Kubernetes objects from a backup, in a form that \"kubectl apply\" accepts. It needs no cluster.\n" +
			"With --prefix or --namespace it skips the objects that a controller owns. -o raw prints the stored bytes exactly.",
		Example: `  etcdpivot snapshot get --from backups/SNAPSHOT.db /registry/configmaps/shop/prices
  etcdpivot snapshot get --at -10m --namespace shop | kubectl apply -f -`,
		Args: cobra.ArbitraryArgs,
	}, func(cmd *cobra.Command, keys []string) error {
		from, err := source.complete(cmd)
		if selection.Keys = keys; err == nil && (len(keys) > 0) == (selection.Prefix+selection.Namespace != "") {
			err = fail.Invalid.Errorf("name the keys, or else give --prefix or --namespace")
		} else if err == nil && output.value == "raw" && len(keys) != 1 {
			err = fail.Invalid.Errorf("-o raw has nothing to put between two values; name one key")
		}
		if err != nil {
			return err
		}
		out := cmd.OutOrStdout()
		if output.value == "raw" {
			return admin.ReadKeys(cmd.Context(), target(cmd), from, selection.Selection, func(kv *mvccpb.KeyValue) error {
				_, err := out.Write(kv.Value)
				return err
			})
		}
		var separator string
		return admin.ReadObjects(cmd.Context(), target(cmd), from, selection.Selection, func(o objects.Object) error {
			_, err := io.WriteString(out, separator)
			if output.value == "yaml" {
				separator = "---\n"
			}
			return errors.Join(err, write(out, output, &o.Unstructured, nil))
		})
	}, &source, &selection, output)
}
