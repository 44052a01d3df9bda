package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/snapshots"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/version"
)

type snapshotConvertOptions struct {
	snapshots.ConvertOptions
	etcdVersion string
	read        snapshotReadOptions
	output      *outputFlag
}

func (o *snapshotConvertOptions) AddFlags(fs *pflag.FlagSet) {
	o.read.AddFlags(fs)
	o.output.AddFlags(fs)
	fs.StringVar(&o.From, "from", "", "the snapshot: a `file` or URL, or - for standard input")
	fs.StringVar(&o.etcdVersion, "etcd-version", "", "the `version` of the stock etcd that will restore it: 3.5, 3.6 or 3.7")
	fs.StringVar(&o.Out, "out", "", "the `file` to write; one that holds something else is not replaced")
	require(fs, "from", "etcd-version", "out")
}

func snapshotConvertCommand() *cobra.Command {
	o := snapshotConvertOptions{output: newResultFlag()}
	return command(&cobra.Command{
		Use:   "convert",
		Short: "Write a snapshot that a version of stock etcd restores",
		Long: "Write a snapshot that a version of stock etcd restores, with the same keys, revisions and leases.\n" +
			`The source is anything that "snapshot verify" reads, and is not changed. The result is neither compressed nor encrypted.`,
		Example: `  etcdpivot snapshot convert --from backup.db.zst.age --identity key.txt --etcd-version 3.6 --out stock.db
  etcdutl snapshot restore stock.db --data-dir /var/lib/etcd`,
	}, o.run, &o)
}

func (o *snapshotConvertOptions) run(cmd *cobra.Command, _ []string) (err error) {
	if o.Etcd, err = version.ParseMinor(o.etcdVersion); err != nil {
		return fail.Invalid.Errorf("--etcd-version: %w", err)
	}
	o.Read = o.read.complete(cmd)
	converted, err := snapshots.Convert(cmd.Context(), target(cmd), o.ConvertOptions)
	if err != nil {
		return err
	}
	return write(cmd.OutOrStdout(), o.output, converted, convertedText)
}

func convertedText(w io.Writer, c snapshots.Converted) {
	fmt.Fprintf(w, "Wrote %s for etcd %s: revision %d, %d keys, %s\n", c.Location, c.Etcd, c.Revision, c.Keys, api.Size(c.Size))
	if c.SourceEtcd != (version.Minor{}) && c.SourceEtcd.Compare(c.Etcd) < 0 {
		fmt.Fprintf(w, "It keeps the older version of its source, %s. etcd %s raises that when it starts.\n", c.SourceEtcd, c.Etcd)
	}
	if c.AuthEnabled {
		fmt.Fprintln(w, "It has etcd's authentication enabled, and keeps its users and roles.")
	}
}
