package cli

import (
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/snapshots"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/catalog"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

// sourceOptions name a snapshot, or a point in a cluster's backups.
type sourceOptions struct {
	from, at string
	revision int64
	store    storeOptions
	read     snapshotReadOptions
}

func (o *sourceOptions) AddFlags(fs *pflag.FlagSet) {
	o.store.clusterUsage = "the `name` or ID of the cluster whose backup is read (default the bundle's)"
	o.store.AddFlags(fs)
	o.read.AddFlags(fs)
	fs.StringVar(&o.from, "from", "", "the snapshot: a path, a file:// or s3:// URL, NODE:PATH, or - for standard input")
	fs.StringVar(&o.at, "at", "", "the newest backup from before this `time`: latest, RFC 3339, or relative such as -10m")
	fs.Int64Var(&o.revision, "revision", 0, "a revision in the store's archive")
}

// check runs before the bundle is opened, so that wrong usage is reported first.
func (o *sourceOptions) check(cmd *cobra.Command, _ []string) error {
	_, err := o.complete(cmd)
	return err
}

func (o *sourceOptions) complete(cmd *cobra.Command) (s snapshots.Source, err error) {
	point := firstGiven(cmd, "at", "revision")
	switch other := firstGiven(cmd, "at", "revision", "store"); {
	case o.from == "" && point == "":
		return s, fail.Invalid.Errorf(`the flag "from" is required for a snapshot; to have one chosen, give --at latest, --at TIME or --revision N instead`)
	case cmd.Flag("from").Changed && other != "":
		return s, fail.Invalid.Errorf("--from names a snapshot, and --%s chooses one; give only one of them", other)
	case point == "at" && cmd.Flag("revision").Changed:
		return s, fail.Invalid.Errorf("--at and --revision each name a point; give only one of them")
	case point == "revision" && o.revision <= 0:
		return s, fail.Invalid.Errorf(`--revision is %d; name one that "etcdpivot snapshot list" shows`, o.revision)
	case point == "at":
		s.Point, err = parsePoint(o.at, time.Now())
	default:
		s.Point.Revision = o.revision
	}
	if err == nil {
		err = o.store.complete(cmd)
	}
	s.From, s.Store, s.Open = o.from, o.store.StoreOptions, o.read.complete(cmd)
	return s, err
}

// parsePoint takes no time without a zone, since a wrong guess would restore the wrong hour.
func parsePoint(text string, now time.Time) (catalog.Point, error) {
	if text == "latest" {
		return catalog.Point{}, nil
	}
	if ago, err := time.ParseDuration(text); err == nil && ago < 0 {
		return catalog.Point{Time: now.Add(ago)}, nil
	}
	// "date --rfc-3339" writes a space.
	if at, err := time.Parse(time.RFC3339, strings.Replace(strings.ToUpper(text), " ", "T", 1)); err == nil && !at.IsZero() {
		return catalog.Point{Time: at}, nil
	}
	return catalog.Point{}, fail.Invalid.Errorf("--at: %q is not a point in time; write latest, a time with its zone such as 2025-01-15T06:00:00Z, or one before now such as -10m", text)
}
