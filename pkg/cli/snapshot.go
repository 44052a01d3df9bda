package cli

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/snapshots"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/catalog"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/dbfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/snapshot"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

func snapshotCommand() *cobra.Command {
	return parent("snapshot", "Save, list, verify, read and convert backups",
		usesS3(snapshotSaveCommand()), usesS3(snapshotListCommand()), usesS3(snapshotVerifyCommand()),
		usesS3(snapshotKeysCommand()), usesS3(snapshotGetCommand()), usesS3(snapshotConvertCommand()))
}

// usesS3 gives cmd the bundle's credentials, if it has any.
func usesS3(cmd *cobra.Command) *cobra.Command {
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if _, err := os.Stat(bundle.Dir(assets(cmd)).S3Credentials()); err == nil {
			return useBundleS3Credentials(cmd, nil)
		}
		return nil
	}
	return cmd
}

// useBundleS3Credentials points the S3 client at the bundle's credentials file, unless the user has chosen others.
func useBundleS3Credentials(cmd *cobra.Command, _ []string) error {
	const variable = "AWS_SHARED_CREDENTIALS_FILE"
	if os.Getenv(variable)+os.Getenv("AWS_PROFILE") != "" {
		return nil
	}
	return os.Setenv(variable, bundle.Dir(assets(cmd)).S3Credentials())
}

// storeOptions are --store and --cluster.
type storeOptions struct {
	snapshots.StoreOptions
	clusterUsage string
}

func (o *storeOptions) AddFlags(fs *pflag.FlagSet) {
	fs.StringVar(&o.Store, "store", "", "a directory, or a file:// or s3:// `URL` (default backup.store)")
	fs.StringVar(&o.Cluster, "cluster", "", cmp.Or(o.clusterUsage, "only snapshots of the cluster with this `name` or ID (default the bundle's, and without a bundle all)"))
}

// complete checks the options. It refuses an empty --store too, so that an unset shell variable does not select the default.
func (o *storeOptions) complete(cmd *cobra.Command) error {
	if _, err := api.ParseStore(o.Store); err != nil && cmd.Flags().Changed("store") {
		return fail.Invalid.Errorf("--store: %w", err)
	}
	o.RequireBundle = cmd.Flag("assets").Changed
	return nil
}

// snapshotReadOptions are those of the commands that read a snapshot.
type snapshotReadOptions struct{ snapshot.OpenOptions }

func (o *snapshotReadOptions) AddFlags(fs *pflag.FlagSet) {
	fs.StringArrayVar(&o.IdentityFiles, "identity", nil, "a `file` with age private keys, for an encrypted snapshot (repeatable)")
	fs.BoolVar(&o.SkipHashCheck, "skip-hash-check", false, "accept a sound database without a matching SHA-256, such as a copy of member/snap/db")
}

func (o *snapshotReadOptions) complete(cmd *cobra.Command) snapshot.OpenOptions {
	o.Stdin = cmd.InOrStdin()
	return o.OpenOptions
}

func snapshotListCommand() *cobra.Command {
	var o storeOptions
	output := newResultFlag()
	return command(&cobra.Command{
		Use:   "list",
		Short: "List the snapshots, oldest first, and the spans that the archive can restore",
		Example: `  etcdpivot snapshot list
  etcdpivot snapshot list --store s3://backups/etcd -o json | jq -r '.[-1].location'`,
	}, func(cmd *cobra.Command, _ []string) error {
		if err := o.complete(cmd); err != nil {
			return err
		}
		infos, err := snapshots.List(cmd.Context(), target(cmd), o.StoreOptions)
		if err != nil {
			return err
		}
		return write(cmd.OutOrStdout(), output, infos, snapshotsText)
	}, &o, output)
}

func snapshotsText(w io.Writer, infos []catalog.Snapshot) {
	if len(infos) == 0 {
		return
	}
	// The spans come first, because scripts take the newest location from the last line.
	var printed int64
	for _, info := range infos {
		if s := info.Restorable; s != nil && s.ToRevision != printed {
			printed = s.ToRevision
			fmt.Fprintf(w, "Restorable: %s to %s, revisions %d to %d\n", s.From.Add(time.Second-1).Format(time.RFC3339), s.To.Format(time.RFC3339), s.FromRevision, s.ToRevision)
		}
	}
	table := newTable(w)
	defer table.Flush()
	fmt.Fprintln(table, "TAKEN\tSIZE\tLOCATION")
	for _, info := range infos {
		// The time is rounded up, so that --at chooses this snapshot with it.
		fmt.Fprintf(table, "%s\t%s\t%s\n", info.Taken.Add(time.Second-1).Format(time.RFC3339), api.Size(info.Size), info.Address())
	}
}

func snapshotVerifyCommand() *cobra.Command {
	var store storeOptions
	var read snapshotReadOptions
	var at string
	output := newResultFlag()
	cmd := command(&cobra.Command{
		Use:   "verify [FILE_OR_URL]",
		Short: "Check a snapshot, or the cluster's newest",
		Long: "Check a snapshot, or the cluster's newest. It may be compressed, encrypted or in an archive, and - is standard input.\n" +
			"It is unpacked in $TMPDIR, which needs room for it.",
		Example: `  etcdpivot snapshot verify
  etcdpivot snapshot verify --at -24h
  etcdpivot snapshot verify --store s3://backups/etcd --identity key.txt
  etcdpivot snapshot verify made-by-etcdctl.db
  ssh cp-1 cat /backups/etcd.tar.gz | etcdpivot snapshot verify -`,
		Args: cobra.MaximumNArgs(1),
	}, func(cmd *cobra.Command, args []string) error {
		point, err := parsePoint(cmp.Or(at, "latest"), time.Now())
		if err = cmp.Or(err, store.complete(cmd)); err != nil {
			return err
		}
		source := snapshots.Source{Store: store.StoreOptions, Point: point, SnapshotOnly: at == "", Open: read.complete(cmd)}
		if len(args) > 0 {
			source.From = args[0]
			if store.Store+store.Cluster+at != "" || source.From == "" {
				return fail.Invalid.Errorf("a snapshot is named beside --store, --cluster or --at, or its name is empty; give its whole location, or only the flags")
			}
		}
		verified, err := snapshots.Verify(cmd.Context(), target(cmd), source)
		if err != nil {
			return err
		}
		return write(cmd.OutOrStdout(), output, verified, verifiedText)
	}, &store, &read, output)
	cmd.Flags().StringVar(&at, "at", "", "check what a restore to this `time` would take: latest, RFC 3339, or relative such as -10m")
	return cmd
}

func verifiedText(w io.Writer, v snapshots.Verified) {
	verdict := "is intact"
	if v.Replayed != nil {
		verdict = "and the archive after it are intact"
	}
	if v.HashProblem != "" {
		verdict = "has a sound database"
	}
	fmt.Fprintf(w, "%s %s: revision %d, %d keys, %s\n", v.Location, verdict, v.Revision, v.Keys, api.Size(v.Size))
	restoreChangesText(w, v.Contents)
}

// restoreChangesText says what a restore changes so that the cluster can serve.
func restoreChangesText(w io.Writer, snapshot dbfile.Contents) {
	if snapshot.AuthEnabled {
		fmt.Fprintln(w, "It has etcd's authentication enabled. A restore turns that off, since etcdpivot admits clients by their certificates.")
	}
	if snapshot.Downgrading {
		fmt.Fprintln(w, "It was taken during a downgrade of etcd. A restore cancels that.")
	}
	if snapshot.Alarmed {
		fmt.Fprintln(w, "It was taken under an alarm. A restore clears that.")
	}
}
