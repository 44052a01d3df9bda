package snapshots

import (
	"context"

	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/snapshot"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/version"
)

// ConvertOptions say which snapshot is converted, for which stock etcd, and where the result goes.
type ConvertOptions struct {
	From string
	Read snapshot.OpenOptions
	Etcd version.Minor
	Out  string
}

// Converted is the result of Convert.
type Converted struct {
	// Changed is false if an earlier run had written the same file.
	Changed bool `json:"changed"`
	snapshot.Converted
}

// Convert writes a plain snapshot that stock etcd of that version restores. It needs no cluster.
func Convert(ctx context.Context, t admin.Target, opts ConvertOptions) (Converted, error) {
	changed := atomicfile.Track(opts.Out)
	opts.Read.Neighbours, opts.Read.Quota = LocalNeighbours(t)
	conversion := snapshot.Conversion{Etcd: opts.Etcd, Out: opts.Out, Neighbours: opts.Read.Neighbours, Quota: opts.Read.Quota}
	if err := conversion.Check(opts.From); err != nil {
		return Converted{}, err
	}
	opened, err := OpenLocation(ctx, t, opts.From, opts.Read)
	if err != nil {
		return Converted{}, err
	}
	defer opened.Close()
	var finish func()
	conversion.Progress, finish = t.Report.Transfer("Converting")
	converted, err := conversion.Write(ctx, opened)
	finish()
	if err != nil {
		return Converted{}, err
	}
	if opened.Downgrading {
		t.Report.Warn("the snapshot was taken during a downgrade of etcd. The converted one has no record of that.")
	}
	if opened.Alarmed {
		t.Report.Warn("the snapshot was taken under an alarm. The converted one has none.")
	}
	return Converted{changed(), converted}, nil
}
