package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

func snapshotCommand() *cobra.Command {
	return parent("snapshot", "Save, list and verify backups", usesS3(snapshotSaveCommand()), usesS3(snapshotListCommand()), usesS3(snapshotVerifyCommand()))
}

// usesS3 gives cmd the bundle's credentials, if it has any.
func usesS3(cmd *cobra.Command) *cobra.Command {
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if _, err := os.Stat(bundle.Dir(assets(cmd)).S3Credentials()); err == nil {
			return offerS3Credentials(cmd, nil)
		}
		return nil
	}
	return cmd
}

// offerS3Credentials names the bundle's file, as the node's pod does, unless the user has chosen others.
func offerS3Credentials(cmd *cobra.Command, _ []string) error {
	const variable = "AWS_SHARED_CREDENTIALS_FILE"
	if os.Getenv(variable)+os.Getenv("AWS_PROFILE") != "" {
		return nil
	}
	return os.Setenv(variable, bundle.Dir(assets(cmd)).S3Credentials())
}

// storeFlags are --store and --cluster.
type storeFlags struct{ store, cluster string }

func (f *storeFlags) addTo(cmd *cobra.Command, clusterUsage string) {
	cmd.Flags().StringVar(&f.store, "store", "", "a directory, or a file:// or s3:// `URL` (default backup.store)")
	cmd.Flags().StringVar(&f.cluster, "cluster", "", clusterUsage)
}

// check refuses an empty --store too, which an unset shell variable would turn into the default.
func (f *storeFlags) check(cmd *cobra.Command) error {
	if _, err := api.ParseStore(f.store); err != nil && cmd.Flags().Changed("store") {
		return fail.Invalid.Errorf("--store: %w", err)
	}
	return nil
}

// list takes from the bundle what the flags leave out. With --store there need be no bundle, as after a disaster.
func (f *storeFlags) list(cmd *cobra.Command) ([]backup.Info, error) {
	if err := f.check(cmd); err != nil {
		return nil, err
	}
	_, absent := os.Stat(bundle.Dir(assets(cmd)).ConfigFile())
	if f.store == "" || f.cluster == "" && (absent == nil || cmd.Flag("assets").Changed) {
		b, err := bundle.Open(assets(cmd))
		if err != nil {
			return nil, fmt.Errorf("%w, or give --store and --cluster", err)
		}
		f.store, f.cluster = cmp.Or(f.store, b.Config().Backup.Store), cmp.Or(f.cluster, b.Config().Name)
	}
	infos, err := backup.List(cmd.Context(), f.store, f.cluster, bundle.S3Of(assets(cmd)))
	for _, info := range infos {
		if info.Misdated {
			warnOfMisdated(cmd.ErrOrStderr(), info.Location)
		}
	}
	return infos, err
}

func warnOfMisdated(w io.Writer, location string) {
	fmt.Fprintf(w, "Warning: %s is dated in the future, and does not count as the newest. Check this host's clock; if that is right, rename or delete the snapshot.\n", location)
}

func (f *storeFlags) none() string {
	if where, _ := api.ParseStore(f.store); where.Dir != "" {
		if _, err := os.Stat(where.Dir); errors.Is(err, fs.ErrNotExist) {
			return fmt.Sprintf("%s does not exist, and so holds no snapshot of %s", f.store, cmp.Or(f.cluster, "any cluster"))
		}
	}
	return fmt.Sprintf("%s holds no snapshot of %s", f.store, cmp.Or(f.cluster, "any cluster"))
}

const listedCluster = "only snapshots of the cluster with this `name` (default the bundle's, and without a bundle all)"

func snapshotListCommand() *cobra.Command {
	var flags storeFlags
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the snapshots in a store, oldest first",
		Example: `  etcdpivot snapshot list
  etcdpivot snapshot list --store s3://backups/etcd -o json | jq -r '.[-1].location'`,
		Args: cobra.NoArgs,
	}
	flags.addTo(cmd, listedCluster)
	output := addOutputFlag(cmd, "text", "json")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		infos, err := flags.list(cmd)
		if err != nil {
			return err
		}
		if len(infos) == 0 {
			fmt.Fprintln(cmd.ErrOrStderr(), flags.none())
		}
		return write(cmd.OutOrStdout(), output, infos, snapshotsText)
	}
	return cmd
}

func snapshotsText(w io.Writer, infos []backup.Info) {
	if len(infos) == 0 {
		return
	}
	table := newTable(w)
	defer table.Flush()
	fmt.Fprintln(table, "TAKEN\tSIZE\tLOCATION")
	for _, info := range infos {
		fmt.Fprintf(table, "%s\t%s\t%s\n", info.Taken.Format(time.RFC3339), api.Size(info.Size), info.Location)
	}
}

type verifiedSnapshot struct {
	Location string `json:"location"`
	backup.Contents
}

func snapshotVerifyCommand() *cobra.Command {
	var flags storeFlags
	var reading readFlags
	cmd := &cobra.Command{
		Use:   "verify [FILE_OR_URL]",
		Short: "Check a snapshot, or the newest in a store",
		Long: "Check a snapshot, or the newest in a store. It may be compressed, encrypted or in an archive, and - is standard input.\n" +
			"It is unpacked in $TMPDIR, which needs room for it.",
		Example: `  etcdpivot snapshot verify
  etcdpivot snapshot verify --store s3://backups/etcd --identity key.txt
  etcdpivot snapshot verify made-by-etcdctl.db
  ssh cp-1 cat /backups/etcd.tar.gz | etcdpivot snapshot verify -`,
		Args: cobra.MaximumNArgs(1),
	}
	flags.addTo(cmd, listedCluster)
	reading.addTo(cmd)
	output := addOutputFlag(cmd, "text", "json")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		location, err := flags.choose(cmd, args)
		if err != nil {
			return err
		}
		snapshot, err := reading.open(cmd, location, true)
		if err != nil {
			return err
		}
		defer snapshot.Close()
		return write(cmd.OutOrStdout(), output, verifiedSnapshot{location, snapshot.Contents}, func(w io.Writer, v verifiedSnapshot) {
			verdict := "is intact"
			if v.HashProblem != "" {
				verdict = "has a sound database"
			}
			fmt.Fprintf(w, "%s %s: revision %d, %d keys, %s\n", v.Location, verdict, v.Revision, v.Keys, api.Size(v.Size))
			describeMending(w, v.Contents)
		})
	}
	return cmd
}

// choose returns the snapshot that was named, or else the store's newest.
func (f *storeFlags) choose(cmd *cobra.Command, args []string) (location string, err error) {
	if len(args) > 0 {
		if f.store+f.cluster != "" {
			return "", fail.Invalid.Errorf("a snapshot is named beside --store or --cluster; give its whole location, or only the flags for the newest")
		}
		return args[0], nil
	}
	infos, err := f.list(cmd)
	if err != nil {
		return "", err
	}
	if len(infos) == 0 {
		return "", fmt.Errorf(`%s; check --store, or run "etcdpivot snapshot save"`, f.none())
	}
	newest := infos[len(infos)-1]
	if other := slices.IndexFunc(infos, func(i backup.Info) bool { return !backup.SameCluster(i.Cluster, newest.Cluster) }); other >= 0 {
		return "", fail.Invalid.Errorf("%s holds snapshots of both %s and %s; choose with --cluster", f.store, infos[other].Cluster, newest.Cluster)
	}
	return newest.Location, nil
}
