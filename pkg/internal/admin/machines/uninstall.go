package machines

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/catalog"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/install"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/render"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/restore"
	"github.com/etcdpivot/etcdpivot/pkg/internal/migrate/service"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/host"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/survey"
)

// UninstallOptions say what to take off which machine.
type UninstallOptions struct {
	// Root is "/" for this machine.
	Root    string
	DataDir string
	// Force skips the check that the host is out of the cluster, for taking a whole cluster down.
	Force bool
	// KeepData sets the data aside instead of erasing it, as Force does.
	KeepData bool
}

// Uninstalled is what Uninstall has done.
type Uninstalled struct {
	Changed bool     `json:"changed"`
	Removed []string `json:"removed,omitempty"`
	// SetAside is where the data is now, if there was any.
	SetAside string `json:"setAside,omitempty"`
	// Erased lists the copies of the data that were deleted, and KeptData the older copies and snapshots that were not.
	Erased   []string `json:"erased,omitempty"`
	KeptData []string `json:"keptData,omitempty"`
	// Left lists the files in the bundle's directory that etcdpivot did not write.
	Left []string `json:"left,omitempty"`
}

// Uninstall removes a host's pods or units and its bundle, and erases its data if the cluster is known to do without it.
func Uninstall(ctx context.Context, t admin.Target, opts UninstallOptions) (*Uninstalled, error) {
	b, err := installedBundle(t.Assets, opts.Root)
	if errors.Is(err, bundle.ErrNone) {
		return &Uninstalled{}, nil
	} else if err != nil {
		return nil, err
	}
	if _, err := os.Stat(b.Admin().Cert); err == nil {
		return nil, fail.Invalid.Errorf("%s is the admin bundle; point --assets at the host's", b.Dir)
	}
	data := admin.DataDirOf(b, opts.DataDir)
	for _, path := range []*string{&data.Data, &data.WALRoot} {
		if *path != "" && err == nil && filepath.Clean(opts.Root) != "/" {
			*path, err = install.Locate(opts.Root, *path)
		}
	}
	if err == nil && !opts.Force {
		err = checkOutOfCluster(ctx, t, b, data)
	}
	if err != nil {
		return nil, err
	}
	done := &Uninstalled{Changed: true}
	if done.Removed, err = removeWorkloads(ctx, b, opts.Root); err != nil {
		return done, err
	}
	fault.Point("uninstall-stopped")
	if err := data.CheckUnlocked(); err != nil {
		return done, fail.Unsafe.Errorf("%w, and run uninstall again", err)
	}
	if !opts.Force && !opts.KeepData {
		if done.Erased, err = erase(ctx, t, b, data, opts.Root); err != nil {
			return done, err
		}
	}
	done.KeptData = keptData(ctx, b, data, opts.Root)
	if data.HoldsAnything() {
		if done.SetAside, err = data.SetAside("etcdpivot was uninstalled from this host", time.Now()); err != nil {
			return done, err
		}
	}
	fault.Point("uninstall-set-aside")
	done.Removed = append(done.Removed, string(b.Dir))
	done.Left, err = b.Remove()
	return done, err
}

// erase deletes nothing unless a healthy quorum confirms the host's removal now.
func erase(ctx context.Context, t admin.Target, b *bundle.Bundle, data datadir.Dir, root string) ([]string, error) {
	if len(data.CopiesOf(b.State.Cluster.ID)) == 0 {
		return nil, nil
	}
	c, err := t.ConnectWith(b)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	record, _ := b.RecordFile().ReadOrZero()
	if err := survey.ConfirmRemoval(ctx, host.Facts{Name: b.HostName, State: b.State, Record: record}, c.Agents.Client, t.Join); err != nil {
		t.Report.Warn(fmt.Sprintf("the data is kept, because %v.", err))
		return nil, nil
	}
	fault.Point("uninstall-erasing")
	snapshots, err := eraseSnapshots(ctx, b, root)
	if err = cmp.Or(err, restore.Clear(data)); err != nil {
		return snapshots, err
	}
	erased, err := data.Erase(b.State.Cluster.ID)
	return append(erased, snapshots...), err
}

// storedSnapshots returns those in the host's directory store.
func storedSnapshots(ctx context.Context, b *bundle.Bundle, root string) (backup.Shelf, []catalog.Snapshot) {
	shelf := backup.Shelf{Origin: b.State.Origin()}
	if b.Config().Backup.Dir() == "" {
		return shelf, nil
	}
	shelf.Store, _ = install.Locate(root, b.Config().Backup.Dir())
	files, _ := shelf.List(ctx, false)
	return shelf, catalog.Read(shelf.Origin, time.Now(), catalog.Listing{Files: files, Locate: shelf.Locate}).Snapshots
}

// eraseSnapshots deletes those of which a node that stays had verified a separate copy before the host left.
func eraseSnapshots(ctx context.Context, b *bundle.Bundle, root string) (erased []string, _ error) {
	note, _ := b.BackupFile().ReadOrZero()
	shelf, snapshots := storedSnapshots(ctx, b, root)
	for _, s := range snapshots {
		if !slices.Contains(note.Copied, s.Name) {
			continue
		}
		for _, file := range (catalog.Catalog{Snapshots: []catalog.Snapshot{s}}).Files() {
			if err := os.Remove(shelf.Locate(file.Name)); err != nil {
				return erased, err
			}
		}
		erased = append(erased, s.Location)
	}
	return erased, nil
}

// keptData lists what was set aside earlier, and the snapshots that are left. Each may be the only copy.
func keptData(ctx context.Context, b *bundle.Bundle, data datadir.Dir, root string) (kept []string) {
	for _, aside := range data.Copies() {
		if aside != data {
			kept = append(kept, aside.Data)
		}
	}
	_, snapshots := storedSnapshots(ctx, b, root)
	for _, s := range snapshots {
		kept = append(kept, s.Location)
	}
	return kept
}

// installedBundle opens the bundle at assets, or the copy that install has made of it.
func installedBundle(assets, root string) (*bundle.Bundle, error) {
	if assets == api.DefaultAssets {
		located, err := install.Locate(root, assets)
		if err != nil {
			return nil, err
		}
		assets = located
	}
	b, err := bundle.Open(assets)
	if err != nil {
		return nil, err
	}
	place, err := install.Locate(root, b.Config().Paths.Assets)
	if err != nil {
		return nil, err
	}
	ours, _ := pki.ReadCert(b.CAFile())
	theirs, _ := pki.ReadCert(bundle.Dir(place).CAFile())
	if installed, err := bundle.Open(place); err == nil && installed.HostName == b.HostName && theirs.Equal(ours) {
		return installed, nil
	}
	return b, nil
}

// checkOutOfCluster wants proof, because the host's vote may be one that the quorum depends on.
func checkOutOfCluster(ctx context.Context, t admin.Target, b *bundle.Bundle, data datadir.Dir) error {
	record, _, err := b.RecordFile().Read()
	if err != nil {
		return fail.Invalid.Wrap(err)
	}
	e := b.State.Enrolment(b.HostName)
	if neverRan := record.MemberID == 0 && !data.HoldsAnything(); neverRan || e.Gone || record.Retired {
		return nil
	}
	c, err := t.ConnectWith(b)
	if err != nil {
		return err
	}
	defer c.Close()
	if c.Agents.IsGone(ctx, b.HostName, e.IssuerGeneration, true) {
		return nil
	}
	o, _ := c.Agents.Observe(ctx)
	switch s, member := o.MemberOn(b.HostName); {
	case !o.Quorum:
		return fail.Unsafe.Errorf(`no quorum answers, so %s may still be a voter; bring the cluster back and run "etcdpivot leave", or pass --force to take the whole cluster down`, b.HostName)
	case member && s.Learner:
		return fail.Unsafe.Errorf(`%s is a learner; run "etcdpivot leave" first`, b.HostName)
	case member:
		return fail.Unsafe.Errorf(`%s is a voter; run "etcdpivot leave" first, or pass --force to take the whole cluster down`, b.HostName)
	}
	return nil
}

// removeWorkloads returns once the programs have ended, unless they are another machine's.
func removeWorkloads(ctx context.Context, b *bundle.Bundle, root string) (files []string, err error) {
	if files, err = install.Active(b, root); err != nil {
		return nil, err
	}
	for _, file := range files {
		switch kind := (service.Kind{Command: "etcdpivot", Subcommand: "node"}); {
		case filepath.Clean(root) != "/":
		case b.Config().Runtime == api.RuntimeSystemd:
			err = service.Unit(file).Remove(ctx)
		case strings.HasPrefix(filepath.Base(file), render.GatewayName):
			kind.Subcommand = "gateway"
			fallthrough
		default:
			err = service.Pod{Manifest: file, Kind: kind}.Remove(ctx)
		}
		if err = errors.Join(err, os.RemoveAll(file)); err != nil {
			return nil, err
		}
	}
	return files, nil
}

// SetAside permits this host's agent to move away the data with that label. It moves nothing itself.
// It returns the data directory, and whether that holds any data.
func SetAside(t admin.Target, dataDir, label string) (path string, hasData bool, err error) {
	var id api.ID
	if err := id.UnmarshalText([]byte(label)); err != nil {
		return "", false, fail.Invalid.Wrap(err)
	}
	b, err := bundle.OpenHost(t.Assets)
	if err != nil {
		return "", false, err
	}
	switch dir := admin.DataDirOf(b, dataDir).Inspect(); {
	case dir.State == host.Empty:
		return dir.Path, false, nil
	case dir.State == host.Unusable:
		return "", false, fail.Unsafe.Errorf("nothing was changed: %s", dir.Problem)
	case dir.Label() != id:
		return "", false, fail.Unsafe.Errorf("%s holds the data labelled %s, not %q; nothing was changed. Check that this is the host that you mean", dir.Path, dir.Label(), label)
	default:
		return dir.Path, true, b.SetAsideFile().Write(id)
	}
}
