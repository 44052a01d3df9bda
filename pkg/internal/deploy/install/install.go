// Package install puts a host's bundle in its place, and activates its static pods or systemd units.
package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/image"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/render"
	"github.com/etcdpivot/etcdpivot/pkg/internal/migrate/service"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

// Options say where to install, and what.
type Options struct {
	// Root is "/" for this machine.
	Root string
	// Binary is the program that the units run. Static pods need none.
	Binary string
	// MayPause accepts a pause in service, where an adoption takes over a member that the quorum cannot spare.
	MayPause bool
}

// Run installs b, and returns the manifests or units that are now active.
// A rerun changes nothing that is already right, and keeps the host's records.
func Run(ctx context.Context, b *bundle.Bundle, opts Options) ([]string, error) {
	installed, err := Copy(b, opts)
	if err != nil {
		return nil, err
	}
	cfg, target := b.Config(), fileSystem(filepath.Clean(opts.Root))
	dir, err := target.locate(Dir(cfg))
	if err != nil {
		return nil, err
	}
	var files []string
	workloads := render.Workloads(cfg.Runtime, b.HostName)
	for _, w := range workloads {
		file, err := activate(installed, w, dir)
		if err != nil {
			return nil, err
		}
		files = append(files, file)
	}
	if cfg.Runtime == api.RuntimeSystemd {
		return files, enable(ctx, target, cfg.Paths.Units, workloads)
	}
	return files, nil
}

// Track returns a function that reports whether what Run installs has changed. It leaves out the records that a running host writes.
func Track(cfg *api.Cluster, root string) (changed func() bool) {
	assets := bundle.Dir(cfg.Paths.Assets)
	paths := append(claimedFiles(cfg), assets.ConfigFile(), assets.CAFile(), assets.Issuer().Cert, assets.S3Credentials(), assets.DrillIdentity(),
		assets.Path(bundle.ManifestsDir), assets.Path(bundle.SystemdDir))
	if cfg.Runtime == api.RuntimeSystemd {
		paths = append(paths, cfg.Paths.Binary)
	}
	for i, path := range paths {
		paths[i], _ = Locate(root, path)
	}
	return atomicfile.Track(paths...)
}

// Copy is the part of Run that starts nothing. It returns the bundle in its place.
func Copy(b *bundle.Bundle, opts Options) (*bundle.Bundle, error) {
	cfg := b.Config()
	target, err := fileSystemAt(opts.Root)
	if err != nil {
		return nil, err
	}
	assets, err := target.locate(cfg.Paths.Assets)
	if err != nil {
		return nil, err
	}
	workloads := render.Workloads(cfg.Runtime, b.HostName)
	if err := checkWhole(b, workloads); err != nil {
		return nil, err
	}
	if err := Conflict(b, opts.Root); err != nil {
		return nil, err
	}
	if err := copyBundle(b, bundle.Dir(assets), workloads); err != nil {
		return nil, err
	}
	if cfg.Runtime == api.RuntimeSystemd {
		if err := copyBinary(target, opts.Binary, cfg.Paths.Binary); err != nil {
			return nil, err
		}
	}
	return bundle.OpenHost(assets)
}

// Dir is where the kubelet or systemd reads a host's pods or units.
func Dir(cfg *api.Cluster) string {
	if cfg.Runtime == api.RuntimeSystemd {
		return cfg.Paths.Units
	}
	return cfg.Paths.Manifests
}

// activate writes the workload's file, and returns its path. Once the host knows its cluster, pods follow the
// cluster's config: a bundle may be older than a rollout, or name an image that had no trial.
func activate(b *bundle.Bundle, w render.Workload, dir string) (string, error) {
	file := filepath.Join(dir, w.File)
	if w.Dir != bundle.ManifestsDir || !b.State.Cluster.Known() {
		return file, copyFile(b.Path(w.Dir, w.File), file, atomicfile.Public)
	}
	if w.File == render.NodeName+".yaml" {
		// Only a rollout replaces a node's pod.
		for _, name := range w.FileNames() {
			present := filepath.Join(dir, name)
			if _, err := os.Stat(present); !errors.Is(err, fs.ErrNotExist) {
				return present, err
			}
		}
	}
	return file, w.Write(file, b.Config(), b.HostName)
}

// checkWhole comes before any write: a host with half a bundle would refuse the next one as another's.
func checkWhole(b *bundle.Bundle, workloads []render.Workload) error {
	_, issuerErr := b.Issuer().Load()
	_, rootErr := pki.ReadCert(b.CAFile())
	// Without its note of a snapshot, the host would found an empty cluster.
	_, _, snapshotErr := b.FoundingSnapshotFile().Read()
	err := cmp.Or(issuerErr, rootErr, snapshotErr)
	for _, w := range workloads {
		_, readErr := os.ReadFile(b.Path(w.Dir, w.File))
		err = cmp.Or(err, readErr)
	}
	if err != nil {
		return fail.Invalid.Errorf("%w; copy the whole bundle to this host again", err)
	}
	return nil
}

func copyBundle(b *bundle.Bundle, to bundle.Dir, workloads []render.Workload) error {
	errs := []error{
		copyFile(b.CAFile(), to.CAFile(), atomicfile.Public),
		to.InstallIssuer(b.Dir),
		// The gateway's pod mounts it inside a read-only mount, where it could not be created.
		atomicfile.MkdirAll(to.Path(bundle.GatewayDir), atomicfile.Public),
	}
	for _, w := range workloads {
		errs = append(errs, copyFile(b.Path(w.Dir, w.File), to.Path(w.Dir, w.File), atomicfile.Public))
	}
	errs = append(errs, copyIfNew(b.S3Credentials(), to.S3Credentials()), copyIfNew(b.DrillIdentity(), to.DrillIdentity()))
	record, _, recordErr := to.RecordFile().Read()
	kept, found, stateErr := to.StateFile().Read()
	if err := errors.Join(append(errs, recordErr, stateErr)...); err != nil {
		return err
	}
	if !found {
		if err := to.WriteConfig(*b.Config()); err != nil {
			return err
		}
	}
	if source, expected, _ := b.FoundingSnapshotFile().Read(); expected && !found {
		if err := to.FoundingSnapshotFile().Write(source); err != nil {
			return err
		}
	}
	if b.State.Newer(kept) {
		if err := to.StateFile().Write(b.State); err != nil {
			return err
		}
	}
	// The leaves are issued here, not copied, so that a rerun cannot undo a renewal.
	if host, _ := b.Config().Host(b.HostName); !record.Address.IsValid() {
		record.Address = host.Address
	}
	installed, err := bundle.Open(string(to))
	if err != nil {
		return err
	}
	if err := to.FollowRoots(installed.State); err != nil {
		return err
	}
	cfg := installed.Config()
	return to.EnsureLeaves(record.Address, cfg.Certificates.Lifetime, bundle.ServerNames(cfg)...)
}

func copyFile(from, to string, mode fs.FileMode) error {
	data, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return atomicfile.Write(to, data, mode)
}

// copyIfNew copies a key that the user may have added to the bundle. The installed one is kept, since they may have replaced it since.
func copyIfNew(from, to string) error {
	if _, err := os.Lstat(to); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if _, err := os.Stat(from); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return copyFile(from, to, atomicfile.Secret)
}

func copyBinary(target fileSystem, from, path string) error {
	dir, err := target.locate(filepath.Dir(path))
	to := filepath.Join(dir, filepath.Base(path))
	if err != nil || from == to {
		return err
	}
	return copyFile(from, to, 0o755)
}

// enable also starts the units, unless they are another machine's.
func enable(ctx context.Context, target fileSystem, dir string, workloads []render.Workload) error {
	args := []string{"enable", "--root", string(target)}
	if target.thisMachine() {
		args = []string{"enable", "--now"}
	}
	for _, w := range workloads {
		// By its name alone, systemd finds a unit only in its own directories.
		args = append(args, filepath.Join(dir, w.File))
	}
	if err := service.Systemctl(ctx, args...); err != nil {
		return fmt.Errorf("the units are in place, but %w", err)
	}
	return nil
}

// PinImages keeps the kubelet from deleting the images of the pods that Run has installed on this machine.
func PinImages(ctx context.Context, b *bundle.Bundle, opts Options) error {
	if target, err := fileSystemAt(opts.Root); err != nil || !target.thisMachine() {
		return err
	}
	// The cluster may have rolled another image out since b was rendered.
	installed, err := bundle.OpenHost(b.Config().Paths.Assets)
	if err != nil {
		return err
	}
	var errs []error
	for _, name := range image.Local(installed.Config(), installed.HostName) {
		if err := image.Pin(ctx, name); err != nil {
			errs = append(errs, fmt.Errorf("%s could not be pinned (%w), so the kubelet may delete it while no pod uses it; once it is imported, run %q", name, err, image.PinCommand(name)))
		}
	}
	return errors.Join(errs...)
}

// Active lists the manifests, units and links to units under root that run this bundle. Links come before what they point to.
func Active(b *bundle.Bundle, root string) (files []string, err error) {
	target, err := fileSystemAt(root)
	if err != nil {
		return nil, err
	}
	for _, file := range slices.Backward(claimedFiles(b.Config())) {
		dir, dirErr := target.locate(filepath.Dir(file))
		located, fileErr := target.locate(file)
		content, _ := os.ReadFile(located)
		runs, runsErr := target.locate(render.AssetsOf(file, content))
		if err := cmp.Or(dirErr, fileErr, runsErr); err != nil {
			return nil, err
		}
		if path := filepath.Join(dir, filepath.Base(file)); render.AssetsOf(file, content) != "" && b.Is(runs) && !slices.Contains(files, path) {
			files = append(files, path)
		}
	}
	return files, nil
}
